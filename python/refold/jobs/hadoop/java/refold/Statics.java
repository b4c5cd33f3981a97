package refold;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.File;
import java.io.IOException;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeSet;
import java.util.regex.Pattern;

/**
 * Finds a driver that hands its tasks a value in a static field. That works only on the local
 * runner, where they share a JVM. Anywhere else they would see the field's first value, with no
 * error.
 */
final class Statics {
  private static final Pattern NAMES_CLASSES = Pattern.compile("\\.(class|mappers)\\b");
  private static final Pattern NAME = Pattern.compile("[A-Za-z_$][\\w$/]*");
  private static final Pattern NOT_USERS = Pattern.compile("(javax?|org/apache/(hadoop|pig))/.*");

  private Statics() {}

  /** It looks at the classes that the job names, and at the fields that those name. */
  static void requireUntouched(Map<String, String> settings, List<String> classPath)
      throws IOException {
    var urls = new ArrayList<URL>();
    for (String path :
        (String.join(":", classPath) + ":" + System.getProperty("java.class.path")).split(":")) {
      urls.add(new File(path).toURI().toURL());
    }
    ClassLoader drivers = Thread.currentThread().getContextClassLoader();
    Set<String> names = new TreeSet<>();
    for (var setting : settings.entrySet()) {
      if (NAMES_CLASSES.matcher(setting.getKey()).find()) {
        for (String name : setting.getValue().replace('.', '/').split("[,;]")) {
          addNamesIn(name, drivers, names);
        }
      }
    }
    try (var fresh = new Fresh(urls.toArray(new URL[0]))) {
      for (String name : names) {
        if (!NOT_USERS.matcher(name).matches() && drivers.getResource(name + ".class") != null) {
          compare(name.replace('/', '.'), drivers, fresh, names);
        }
      }
    }
  }

  private static void addNamesIn(String name, ClassLoader loader, Set<String> names)
      throws IOException {
    if (NAME.matcher(name).matches() && !NOT_USERS.matcher(name).matches()) {
      try (var in = loader.getResourceAsStream(name + ".class")) {
        String bytes = in == null ? "" : new String(in.readAllBytes(), ISO_8859_1);
        // A constant's length stands before it, and may look like a letter.
        for (var found = NAME.matcher(bytes); found.find(); ) {
          names.addAll(List.of(found.group(), found.group().substring(1)));
        }
      }
    }
  }

  private static void compare(String name, ClassLoader drivers, Fresh fresh, Set<String> used) {
    // Code for Java 8 reaches a private field of its outer class through such a method.
    boolean mayUseAny = used.stream().anyMatch(one -> one.startsWith("access$"));
    try {
      for (Field field : Class.forName(name, false, drivers).getDeclaredFields()) {
        int modifiers = field.getModifiers();
        boolean mayChange = !Modifier.isFinal(modifiers) || holdsItems(field.getType());
        if (Modifier.isStatic(modifiers)
            && mayChange
            && (mayUseAny || used.contains(field.getName()))) {
          field.setAccessible(true);
          Object first = Fields.named(fresh.anew(name), field.getName()).get(null);
          if (!Objects.deepEquals(outline(field.get(null)), outline(first))) {
            throw new Declined("its driver sets the static field " + name + "." + field.getName());
          }
        }
      }
    } catch (ReflectiveOperationException | LinkageError error) {
      // Then the driver has not used that class either.
    }
  }

  private static boolean holdsItems(Class<?> kind) {
    return kind.isArray()
        || Collection.class.isAssignableFrom(kind)
        || Map.class.isAssignableFrom(kind);
  }

  /** As much of a value as two class loaders can agree on. */
  private static Object outline(Object value) {
    if (value instanceof Map) {
      return ((Map<?, ?>) value).size();
    } else if (value instanceof Collection) {
      return ((Collection<?>) value).size();
    } else if (value instanceof Object[]) {
      return Arrays.stream((Object[]) value).map(Statics::outline).toArray();
    } else if (value instanceof Enum || value instanceof Pattern || value instanceof CharSequence) {
      return value.toString();
    }
    boolean isPlain =
        value == null || value instanceof Comparable && value.getClass().getModule().isNamed();
    return isPlain || value.getClass().isArray() ? value : value.getClass().getName();
  }

  /** It loads a class anew, even one that the JVM's own class path has. */
  private static final class Fresh extends URLClassLoader {
    Fresh(URL[] urls) {
      super(urls, ClassLoader.getSystemClassLoader());
    }

    Class<?> anew(String name) throws ClassNotFoundException {
      Class<?> known = findLoadedClass(name);
      return known == null ? findClass(name) : known;
    }
  }
}
