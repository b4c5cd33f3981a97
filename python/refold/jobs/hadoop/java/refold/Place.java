package refold;

import java.io.DataOutput;
import java.io.IOException;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.regex.Pattern;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.mapreduce.lib.input.FileSplit;
import refold.Wire.Message;

/**
 * Where a range of input lies, and the record of whether the running task has <i>looked</i> at
 * that. A result serves at any path, offset or task number that its task has not looked at.
 */
final class Place {
  static final String PATH = "path";
  static final String OFFSET = "offset";
  static final String NUMBER = "number";
  static final Map<String, String> PATH_SETTINGS =
      Map.of(
          "mapreduce.map.input.file",
          PATH,
          "mapreduce.map.input.start",
          OFFSET,
          "mapreduce.map.input.length",
          OFFSET);
  private static final Set<String> NUMBER_SETTINGS =
      Set.of(
          "mapreduce.task.partition",
          "mapreduce.task.id",
          "mapreduce.task.attempt.id",
          "mapreduce.task.index");
  private static final Pattern PASSES_ON =
      Pattern.compile(
          "(refold|java|jdk)\\..*|org\\.apache\\.hadoop\\."
              + "(conf\\..*|mapred\\.(JobConf|FileSplit)|.*Context(Impl)?)");
  private static final Pattern FRAMEWORK =
      Pattern.compile(
          "org\\.apache\\.hadoop\\.mapred(uce)?\\..*"
              + "|org\\.apache\\.pig\\.(impl\\.io\\..*|.*\\.(HadoopShims|MapReducePOStoreImpl))"
              + "|org\\.apache\\.pig\\..*\\.Pig(Generic|Output|Input|RecordReader|Split).*"
              + "|org\\.apache\\.pig\\.impl\\.util\\.UDFContext");

  static final Set<String> looks = ConcurrentHashMap.newKeySet();

  /** While a reader is opened, it gets the file that it is to read. */
  static volatile boolean isOpening;

  /** In a probe all records have one offset, so that the same ones give the same answer. */
  static volatile boolean isProbed;

  private static boolean hasSeenOffset;

  final Path path;
  final long start;
  final long length;

  /** A file that has the same lines at the same offsets, and ends with them. Or else the path. */
  private final Path copy;

  Place(Message range) {
    path = new Path("file", null, range.at("path"));
    start = range.number("start");
    length = range.number("length");
    copy = range.get("copy") == null ? path : new Path("file", null, range.at("copy"));
  }

  static void beginTask(boolean probed) {
    looks.clear();
    hasSeenOffset = false;
    isProbed = probed;
  }

  /** Gives whether that setting is about the task's place. */
  static boolean noteSetting(String name) {
    if (PATH_SETTINGS.containsKey(name)) {
      looks.add(PATH_SETTINGS.get(name));
    } else if (NUMBER_SETTINGS.contains(name)) {
      isFrameworks(NUMBER);
    } else {
      return false;
    }
    return true;
  }

  /** Whether a reader or a writer of Hadoop's asks for it. If not, it has been looked at. */
  static boolean isFrameworks(String look) {
    if (!isOpening && looks.contains(look)) {
      return false;
    }
    String caller =
        StackWalker.getInstance()
            .walk(
                all ->
                    all.map(StackWalker.StackFrame::getClassName)
                        .filter(PASSES_ON.asMatchPredicate().negate())
                        .findFirst())
            .orElse(null);
    boolean isFrameworks = caller == null || FRAMEWORK.matcher(caller).matches();
    if (!isFrameworks) {
      looks.add(look);
    }
    return isFrameworks;
  }

  private Path path() {
    return isFrameworks(PATH) && isOpening ? copy : path;
  }

  /** A reader that starts within a file passes over its first line, which is then an empty one. */
  private long start() {
    return start - (isFrameworks(OFFSET) && isOpening && copy != path && start > 0 ? 1 : 0);
  }

  private long length() {
    return length + (isFrameworks(OFFSET) && isOpening && copy != path && start > 0 ? 1 : 0);
  }

  @Override
  public String toString() {
    isFrameworks(PATH);
    isFrameworks(OFFSET);
    return path + ":" + start + "+" + length;
  }

  /** A place as the new API has it. */
  static final class Split extends FileSplit {
    private final Place place;

    Split(Place place) {
      super(place.path, place.start, place.length, null);
      this.place = place;
    }

    @Override
    public Path getPath() {
      return place.path();
    }

    @Override
    public long getStart() {
      return place.start();
    }

    @Override
    public long getLength() {
      return place.length();
    }

    @Override
    public String toString() {
      return place.toString();
    }
  }

  /** A place as the old API has it. */
  static final class OldSplit extends org.apache.hadoop.mapred.FileSplit {
    OldSplit(Place place) {
      super(new Split(place));
    }
  }

  /** The key of a line. */
  public static final class Offset extends LongWritable {
    private static void note() {
      if (!hasSeenOffset) {
        hasSeenOffset = true;
        looks.add(OFFSET);
      }
    }

    @Override
    public void set(long value) {
      super.set(isProbed ? 1 << 20 : value);
    }

    @Override
    public long get() {
      note();
      return super.get();
    }

    @Override
    public void write(DataOutput out) throws IOException {
      out.writeLong(get());
    }

    @Override
    public boolean equals(Object other) {
      note();
      return super.equals(other);
    }

    @Override
    public int hashCode() {
      return (int) get();
    }

    @Override
    public int compareTo(LongWritable other) {
      return Long.compare(get(), other.get());
    }

    @Override
    public String toString() {
      return Long.toString(get());
    }
  }
}
