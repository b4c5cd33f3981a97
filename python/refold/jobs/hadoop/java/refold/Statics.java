package refold;

import java.io.File;
import java.io.IOException;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.regex.Pattern;
import org.apache.hadoop.conf.Configuration;

/**
 * Finds a job that passes a value in a static field, from its driver to a task or from its mapper
 * to its reducer. That works only on the local runner, where they share a JVM. Anywhere else the
 * field would have its first value, with no error.
 */
final class Statics {
  private static final Pattern NAMES_CLASSES = Pattern.compile("\\.(class|mappers)\\b");
  private static final Pattern USERS =
      Pattern.compile("(?!javax?/|org/apache/(hadoop|pig)/)[\\w$/]+");
  private static final int DEEPEST = 4;

  private final ClassLoader drivers = Thread.currentThread().getContextClassLoader();
  private final Fresh fresh;

  private Statics(Fresh fresh) {
    this.fresh = fresh;
  }

  static void requireUnshared(Map<String, String> settings, List<String> classPath)
      throws IOException {
    var urls = new ArrayList<URL>();
    for (String path :
        (String.join(":", classPath) + ":" + System.getProperty("java.class.path")).split(":")) {
      urls.add(new File(path).toURI().toURL());
    }
    try (var fresh = new Fresh(urls.toArray(new URL[0]))) {
      var statics = new Statics(fresh);
      for (String field : statics.fieldsReachedFrom(named(settings, NAMES_CLASSES))) {
        statics.requireAsAtFirst(field);
      }
      for (String mapper : named(settings, Pattern.compile("\\.(map|mapper)\\.class|\\.mappers"))) {
        for (String reducer : named(settings, Pattern.compile("\\.(reduce|reducer)\\.class"))) {
          statics.requireApart(mapper, reducer);
        }
      }
    }
  }

  private static List<String> named(Map<String, String> settings, Pattern keys) {
    var found = new ArrayList<String>();
    settings.forEach(
        (key, value) ->
            found.addAll(
                keys.matcher(key).find()
                    ? List.of(value.replace('.', '/').split("[,;]"))
                    : List.of()));
    found.removeIf(USERS.asMatchPredicate().negate());
    return found;
  }

  /** It follows only classes from the same organisation, and so no libraries in the same jar. */
  private Set<String> fieldsReachedFrom(List<String> roots) throws IOException {
    var makers = new HashSet<String>();
    roots.forEach(root -> makers.add(makerOf(root)));
    var seen = new HashSet<>(roots);
    var fields = new TreeSet<String>();
    for (var pending = new ArrayDeque<>(seen); !pending.isEmpty(); ) {
      var file = new ClassFile(pending.pop(), drivers);
      file.fields.stream().filter(one -> makers.contains(makerOf(one))).forEach(fields::add);
      for (String other : file.callees) {
        if (makers.contains(makerOf(other)) && seen.add(other)) {
          pending.add(other);
        }
      }
    }
    return fields;
  }

  /** The first two parts of a class's package, such as "com/example". */
  private static String makerOf(String name) {
    String[] parts = name.split("/");
    return String.join("/", Arrays.copyOf(parts, Math.min(2, parts.length - 1)));
  }

  private void requireAsAtFirst(String spelt) {
    String[] parts = ownerAndName(spelt);
    try {
      Field field = Fields.named(Class.forName(parts[0], false, drivers), parts[1]);
      boolean isConstant =
          Modifier.isFinal(field.getModifiers())
              && (field.getType().isPrimitive()
                  || field.getType().isEnum()
                  || field.getType() == String.class);
      if (Modifier.isStatic(field.getModifiers()) && !isConstant && !field.isSynthetic()) {
        Object first = Fields.named(fresh.anew(parts[0]), parts[1]).get(null);
        if (!Objects.deepEquals(outline(field.get(null), 0), outline(first, 0))) {
          throw new Declined("its driver sets the static field " + String.join(".", parts));
        }
      }
    } catch (ReflectiveOperationException | LinkageError error) {
      // Then the driver has not used that field either.
    }
  }

  private void requireApart(String mapper, String reducer) throws IOException {
    var maps = new ClassFile(mapper, drivers);
    var reduces = new ClassFile(reducer, drivers);
    for (String field : new TreeSet<>(maps.fields)) {
      if (reduces.fields.contains(field)
          && !reduces.assigned.contains(field)
          && (maps.assigned.contains(field) || isEmptyCollection(field))) {
        throw new Declined(
            "its mapper and its reducer share the static field " + field.replace('/', '.'));
      }
    }
  }

  private boolean isEmptyCollection(String spelt) {
    String[] parts = ownerAndName(spelt);
    try {
      Field field = Fields.named(Class.forName(parts[0], false, drivers), parts[1]);
      Object value =
          USERS.matcher(spelt.replace('.', '/')).matches()
                  && Modifier.isStatic(field.getModifiers())
              ? field.get(null)
              : null;
      return value instanceof Map
          ? ((Map<?, ?>) value).isEmpty()
          : value instanceof Collection && ((Collection<?>) value).isEmpty();
    } catch (ReflectiveOperationException | LinkageError | RuntimeException error) {
      return false;
    }
  }

  private static String[] ownerAndName(String field) {
    return field.replace('/', '.').split("\\.(?=[^.]*$)");
  }

  /** As much of a value as two class loaders can agree on. */
  private static Object outline(Object value, int depth) throws IllegalAccessException {
    if (value == null || depth > DEEPEST) {
      return null;
    }
    var parts = new ArrayList<Object>();
    if (value instanceof Configuration) {
      ((Configuration) value).forEach(parts::add);
    } else if (value instanceof Map) {
      parts.addAll(((Map<?, ?>) value).entrySet());
    } else if (value instanceof Map.Entry) {
      parts.addAll(
          Arrays.asList(((Map.Entry<?, ?>) value).getKey(), ((Map.Entry<?, ?>) value).getValue()));
    } else if (value instanceof Collection) {
      parts.addAll((Collection<?>) value);
    } else if (value instanceof Object[]) {
      parts.addAll(Arrays.asList((Object[]) value));
    } else if (value.getClass().isArray()) {
      return Arrays.deepToString(new Object[] {value});
    } else if (value instanceof Comparable && !isUsers(value)
        || value instanceof Number
        || value instanceof Enum
        || value instanceof Pattern
        || value instanceof AtomicBoolean) {
      return value.toString();
    } else if (isUsers(value)) {
      for (Field field : Fields.of(value.getClass())) {
        parts.add(field.get(value));
      }
    }
    var outlines = new ArrayList<String>();
    for (Object part : parts) {
      outlines.add(String.valueOf(outline(part, depth + 1)));
    }
    if (value instanceof Set || value instanceof Map || value instanceof Configuration) {
      outlines.sort(null);
    }
    return outlines;
  }

  private static boolean isUsers(Object value) {
    String name = value.getClass().getName().replace('.', '/');
    return !value.getClass().getModule().isNamed()
        && USERS.matcher(name).matches()
        && !name.matches("(?i).*log(ger|4j|ging).*");
  }

  /** A loader that loads a class anew, even one that the JVM's own class path has. */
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
