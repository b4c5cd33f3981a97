package refold;

import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.util.ArrayList;
import java.util.List;

/** Access to the private fields of Hadoop's and Pig's objects, where those have no other hook. */
final class Fields {
  private Fields() {}

  /** Those of an object of this class, with the inherited ones. */
  static List<Field> of(Class<?> kind) {
    var found = new ArrayList<Field>();
    for (; kind != null && !kind.getModule().isNamed(); kind = kind.getSuperclass()) {
      for (Field field : kind.getDeclaredFields()) {
        if (!Modifier.isStatic(field.getModifiers())) {
          field.setAccessible(true);
          found.add(field);
        }
      }
    }
    return found;
  }

  static Field named(Class<?> kind, String name) throws NoSuchFieldException {
    Field field = kind.getDeclaredField(name);
    field.setAccessible(true);
    return field;
  }

  static Object get(Object owner, String name) throws ReflectiveOperationException {
    return named(owner.getClass(), name).get(owner);
  }

  /** The value of a public method that takes no arguments. */
  static Object call(Object owner, String name) throws ReflectiveOperationException {
    return owner.getClass().getMethod(name).invoke(owner);
  }
}
