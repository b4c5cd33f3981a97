package refold;

import java.io.IOException;
import java.lang.reflect.InvocationTargetException;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapreduce.Job;

/** The calls into Pig. They go by reflection, since most class paths have no Pig. */
final class Pig {
  static final String LAYER = "org.apache.pig.backend.hadoop.executionengine.mapReduceLayer.";

  private Pig() {}

  /** Runs Pig, with a fixed seed for the names of its temporary files. */
  static void main(String[] arguments) throws Throwable {
    // Until Pig has set up its log, any message would bring a warning that there is none.
    Class<?> level = load("org.apache.log4j.Level");
    Object root = load("org.apache.log4j.Logger").getMethod("getRootLogger").invoke(null);
    root.getClass().getMethod("setLevel", level).invoke(root, level.getField("ERROR").get(null));
    LocalFiles.install();
    var names = new Random(System.getProperty("pig.temp.dir").hashCode());
    load("org.apache.pig.impl.io.FileLocalizer")
        .getMethod("setR", Random.class)
        .invoke(null, names);
    try {
      load("org.apache.pig.Main")
          .getMethod("main", String[].class)
          .invoke(null, (Object) arguments);
    } catch (InvocationTargetException error) {
      throw error.getCause();
    }
  }

  static boolean is(JobConf conf) {
    return conf.get("pig.loads") != null;
  }

  /** Pig finds functions through a loader of its own. */
  static void use(ClassLoader loader) throws ReflectiveOperationException {
    Class<?> context = load("org.apache.pig.impl.PigContext");
    context.getMethod("setClassLoader", ClassLoader.class).invoke(null, loader);
  }

  static boolean isSplit(Object split) {
    return split.getClass().getName().equals(LAYER + "PigSplit");
  }

  /** Leaves it one range, and nothing that depends on the other splits. */
  static Object alone(Object split) throws ReflectiveOperationException {
    var wrapped = Fields.named(split.getClass(), "wrappedSplits");
    wrapped.set(split, Arrays.copyOf((Object[]) wrapped.get(split), 1));
    Fields.named(split.getClass(), "splitIndex").set(split, 0);
    Fields.named(split.getClass(), "totalSplits").set(split, 1);
    return split;
  }

  /** The format of one of the job's inputs. Null if its loader does more than read records. */
  static Class<?> formatOf(int input, JobConf conf)
      throws IOException, ReflectiveOperationException {
    Object load = ((List<?>) value(conf.get("pig.loads"))).get(input);
    Object loader = Fields.call(load, "getLoadFunc");
    boolean isLimited = !((List<?>) value(conf.get("pig.inpLimits"))).get(input).equals(-1L);
    if (isLimited || loader.getClass().getName().startsWith("org.apache.pig.impl.builtin.")) {
      return null;
    }
    for (Class<?> kind = loader.getClass(); kind != Object.class; kind = kind.getSuperclass()) {
      // That is how a loader tells the split that has a file's header.
      if (new ClassFile(kind.getName(), kind.getClassLoader()).texts.contains("getSplitIndex")) {
        return null;
      }
    }
    Object location = Fields.call(Fields.call(load, "getLFile"), "getFileName");
    var setLocation = loader.getClass().getMethod("setLocation", String.class, Job.class);
    setLocation.invoke(loader, location, Job.getInstance(conf));
    return Fields.call(loader, "getInputFormat").getClass();
  }

  private static Object value(String serialised) throws ReflectiveOperationException {
    Class<?> serializer = load("org.apache.pig.impl.util.ObjectSerializer");
    return serializer.getMethod("deserialize", String.class).invoke(null, serialised);
  }

  private static Class<?> load(String name) throws ClassNotFoundException {
    return Class.forName(name, true, Thread.currentThread().getContextClassLoader());
  }
}
