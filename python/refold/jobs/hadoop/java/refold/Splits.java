package refold;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.io.serializer.SerializationFactory;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapreduce.InputSplit;
import org.apache.hadoop.mapreduce.lib.input.CombineFileSplit;
import org.apache.hadoop.mapreduce.lib.input.FileSplit;
import org.apache.hadoop.mapreduce.lib.input.TextInputFormat;

/**
 * Takes a job's splits apart and puts them together. A split is a <i>template</i> with some ranges
 * of files in it: one for a plain {@code FileSplit}, and any number within a wrapper, such as those
 * of {@code MultipleInputs}, of a join and of Pig.
 */
final class Splits {
  private static final Set<String> READS_LINES =
      Set.of("TextInputFormat", "KeyValueTextInputFormat");
  private static final Set<String> DECIDES_RECORDS =
      Set.of("createRecordReader", "getRecordReader", "getSplits", "isSplitable");

  private final JobConf conf;
  private final SerializationFactory serialization;
  private final Map<Object, Class<?>> pigFormats = new HashMap<>();

  Splits(JobConf conf) {
    this.conf = conf;
    serialization = new SerializationFactory(conf);
  }

  /** A function that may fail as input and output do. */
  interface Step<A, B> {
    B apply(A given) throws IOException;
  }

  @SuppressWarnings("unchecked")
  Object read(DataInputStream in) throws IOException, ClassNotFoundException {
    var reader =
        serialization.getDeserializer((Class<Object>) conf.getClassByName(Text.readString(in)));
    reader.open(in);
    return reader.deserialize(null);
  }

  @SuppressWarnings("unchecked")
  private byte[] written(Object split) throws IOException {
    var bytes = new ByteArrayOutputStream();
    var out = new DataOutputStream(bytes);
    Text.writeString(out, split.getClass().getName());
    var writer = serialization.getSerializer((Class<Object>) split.getClass());
    writer.open(out);
    writer.serialize(split);
    return bytes.toByteArray();
  }

  /** The fields of {@code HadoopSplit} in {@code submission.py}. It modifies the split. */
  Map<String, ?> described(Object split, Step<Path, String> local)
      throws IOException, ReflectiveOperationException {
    var ranges = new ArrayList<List<?>>();
    var named = new ArrayList<List<?>>();
    Object template =
        replaced(
            split,
            part -> {
              if (part instanceof CombineFileSplit) {
                var files = (CombineFileSplit) part;
                for (int at = 0; at < files.getNumPaths(); at++) {
                  named.add(
                      List.of(
                          local.apply(files.getPath(at)),
                          files.getOffset(at),
                          files.getLength(at)));
                }
              } else if (part.getClass() == FileSplit.class) {
                var range = (FileSplit) part;
                ranges.add(
                    List.of(local.apply(range.getPath()), range.getStart(), range.getLength()));
                return new FileSplit(new Path("/"), 0, 0, null);
              } else if (part.getClass() == org.apache.hadoop.mapred.FileSplit.class) {
                var range = (org.apache.hadoop.mapred.FileSplit) part;
                ranges.add(
                    List.of(local.apply(range.getPath()), range.getStart(), range.getLength()));
                return new org.apache.hadoop.mapred.FileSplit(new Path("/"), 0, 0, new String[0]);
              }
              return part;
            });
    var fields = new HashMap<String, Object>();
    fields.putAll(Map.of("template", written(template), "ranges", ranges, "named", named));
    boolean isText = !ranges.isEmpty() && readsLines(formatOf(template));
    fields.put(
        "for_lines",
        isText ? written(Pig.isSplit(template) ? Pig.alone(template) : template) : null);
    return fields;
  }

  /** The split of a template whose ranges are at these places. */
  Object filled(byte[] template, List<Place> places)
      throws IOException, ReflectiveOperationException {
    var next = places.iterator();
    return replaced(
        read(new DataInputStream(new ByteArrayInputStream(template))),
        part -> {
          if (part.getClass() == FileSplit.class) {
            return new Place.Split(next.next());
          }
          boolean isRange = part.getClass() == org.apache.hadoop.mapred.FileSplit.class;
          return isRange ? new Place.OldSplit(next.next()) : part;
        });
  }

  /** Gives {@code step} a split, and if that stays, each one within it. */
  private static Object replaced(Object split, Step<Object, Object> step)
      throws IOException, ReflectiveOperationException {
    Object other = step.apply(split);
    if (other != split || split instanceof org.apache.hadoop.mapred.FileSplit) {
      return other;
    }
    for (Field field : Fields.of(split.getClass())) {
      Object value = field.get(split);
      if (isSplit(value)) {
        field.set(split, replaced(value, step));
      }
      Object[] items = value instanceof Object[] ? (Object[]) value : new Object[0];
      for (int at = 0; at < items.length; at++) {
        if (isSplit(items[at])) {
          items[at] = replaced(items[at], step);
        }
      }
    }
    return split;
  }

  private static boolean isSplit(Object value) {
    return value instanceof InputSplit || value instanceof org.apache.hadoop.mapred.InputSplit;
  }

  private Class<?> formatOf(Object split) throws IOException, ReflectiveOperationException {
    if (Pig.isSplit(split)) {
      Object input = Fields.get(split, "inputIndex");
      if (!pigFormats.containsKey(input)) {
        pigFormats.put(input, Pig.formatOf((Integer) input, conf));
      }
      return pigFormats.get(input);
    }
    if (split.getClass().getName().matches("org\\.apache\\.hadoop\\..*\\.TaggedInputSplit")) {
      return (Class<?>) Fields.get(split, "inputFormatClass");
    }
    return conf.getUseNewMapper()
        ? conf.getClass("mapreduce.job.inputformat.class", TextInputFormat.class)
        : conf.getClass(
            "mapred.input.format.class", org.apache.hadoop.mapred.TextInputFormat.class);
  }

  /** Whether its records are lines, and Hadoop may cut its files between any two. */
  private boolean readsLines(Class<?> format) {
    if (conf.get("textinputformat.record.delimiter") != null
        || conf.getLong("mapreduce.input.fileinputformat.split.minsize", 0) > 1) {
      return false;
    }
    for (; format != null; format = format.getSuperclass()) {
      if (format.getName().startsWith("org.apache.hadoop.")
          && READS_LINES.contains(format.getSimpleName())) {
        return true;
      }
      for (Method method : format.getDeclaredMethods()) {
        if (DECIDES_RECORDS.contains(method.getName())) {
          return false;
        }
      }
    }
    return false;
  }
}
