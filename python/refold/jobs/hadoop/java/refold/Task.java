package refold;

import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapred.Counters;
import org.apache.hadoop.mapred.FileOutputCommitter;
import org.apache.hadoop.mapred.FileOutputFormat;
import org.apache.hadoop.mapred.InputSplit;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.Reporter;
import org.apache.hadoop.mapred.TaskAttemptContextImpl;
import org.apache.hadoop.mapred.TaskAttemptID;
import org.apache.hadoop.mapreduce.Counter;
import org.apache.hadoop.mapreduce.OutputCommitter;
import org.apache.hadoop.mapreduce.OutputFormat;
import org.apache.hadoop.mapreduce.StatusReporter;
import org.apache.hadoop.mapreduce.TaskAttemptContext;
import org.apache.hadoop.mapreduce.TaskType;
import org.apache.hadoop.mapreduce.counters.CounterGroupBase;
import org.apache.hadoop.util.ReflectionUtils;

/** One task as the user's code sees it in either API: its configuration, counters and output. */
final class Task extends StatusReporter implements Reporter {
  final JobConf conf;
  final TaskAttemptID id;
  final Counters counters = new Counters();
  final TaskAttemptContext context;
  InputSplit oldSplit;
  OutputCommitter committer;

  /** Its ID is that of a job whose name never changes. */
  Task(JobConf conf, boolean isMap, int number) {
    this.conf = conf;
    id = new TaskAttemptID("local1", 1, isMap ? TaskType.MAP : TaskType.REDUCE, number, 0);
    conf.set("mapreduce.task.id", id.getTaskID().toString());
    conf.set("mapreduce.task.attempt.id", id.toString());
    conf.setInt("mapreduce.task.partition", number);
    conf.setBoolean("mapreduce.task.ismap", isMap);
    context =
        new org.apache.hadoop.mapreduce.task.TaskAttemptContextImpl(conf, id, this) {
          @Override
          public org.apache.hadoop.mapreduce.TaskAttemptID getTaskAttemptID() {
            Place.isFrameworks(Place.NUMBER);
            return id;
          }
        };
  }

  /** The same, with counters that nobody reads. */
  Task uncounted() {
    return new Task(conf, true, id.getTaskID().getId());
  }

  /** A copy under which each task's files are put in their places as it ends. */
  static JobConf committing(JobConf conf) {
    var copy = new JobConf(conf);
    copy.setInt("mapreduce.fileoutputcommitter.algorithm.version", 2);
    return copy;
  }

  static OutputCommitter committer(
      JobConf conf, org.apache.hadoop.mapreduce.TaskAttemptID id, boolean isNew)
      throws IOException, ClassNotFoundException, InterruptedException {
    var context = new TaskAttemptContextImpl(conf, TaskAttemptID.downgrade(id));
    return isNew ? format(context).getOutputCommitter(context) : conf.getOutputCommitter();
  }

  @SuppressWarnings("unchecked")
  private static OutputFormat<Object, Object> format(TaskAttemptContext context)
      throws ClassNotFoundException {
    return (OutputFormat<Object, Object>)
        ReflectionUtils.newInstance(context.getOutputFormatClass(), context.getConfiguration());
  }

  /** Where the user's code writes its records. */
  interface Sink {
    void write(Object key, Object value) throws IOException, InterruptedException;

    default void close() throws IOException, InterruptedException {}
  }

  /** From here on the task may write files. */
  void setUp(boolean isNew) throws IOException, ClassNotFoundException, InterruptedException {
    conf.setInt("mapreduce.fileoutputcommitter.algorithm.version", 2);
    committer = committer(conf, id, isNew);
    var old = new TaskAttemptContextImpl(conf, id);
    Path output = FileOutputFormat.getOutputPath(conf);
    if (output != null) {
      boolean isOld = committer instanceof FileOutputCommitter;
      FileOutputFormat.setWorkOutputPath(
          conf, isOld ? ((FileOutputCommitter) committer).getTaskAttemptPath(old) : output);
    }
    committer.setupTask(old);
  }

  /** The job's own output. */
  @SuppressWarnings("unchecked")
  Sink output(boolean isNew) throws IOException, ClassNotFoundException, InterruptedException {
    if (isNew) {
      var writer = format(context).getRecordWriter(context);
      return new Sink() {
        @Override
        public void write(Object key, Object value) throws IOException, InterruptedException {
          writer.write(key, value);
        }

        @Override
        public void close() throws IOException, InterruptedException {
          writer.close(context);
        }
      };
    }
    String name = String.format("part-%05d", id.getTaskID().getId());
    org.apache.hadoop.mapred.RecordWriter<Object, Object> writer =
        conf.getOutputFormat().getRecordWriter(FileSystem.get(conf), conf, name, this);
    return new Sink() {
      @Override
      public void write(Object key, Object value) throws IOException {
        writer.write(key, value);
      }

      @Override
      public void close() throws IOException {
        writer.close(Task.this);
      }
    };
  }

  void commit() throws IOException {
    var old = new TaskAttemptContextImpl(conf, id);
    if (committer.needsTaskCommit(old)) {
      committer.commitTask(old);
    }
  }

  /** By group, then by name. */
  static Map<String, ?> amounts(Iterable<? extends CounterGroupBase<? extends Counter>> groups) {
    var found = new HashMap<String, Map<String, Long>>();
    for (var group : groups) {
      for (Counter counter : group) {
        found
            .computeIfAbsent(group.getName(), name -> new HashMap<>())
            .put(counter.getName(), counter.getValue());
      }
    }
    return found;
  }

  @Override
  public Counters.Counter getCounter(Enum<?> name) {
    return counters.findCounter(name);
  }

  @Override
  public Counters.Counter getCounter(String group, String name) {
    return counters.findCounter(group, name);
  }

  @Override
  public void incrCounter(Enum<?> name, long amount) {
    counters.incrCounter(name, amount);
  }

  @Override
  public void incrCounter(String group, String name, long amount) {
    counters.incrCounter(group, name, amount);
  }

  @Override
  public InputSplit getInputSplit() {
    if (oldSplit == null) {
      throw new UnsupportedOperationException("Input only available on map");
    }
    return oldSplit;
  }

  @Override
  public void progress() {}

  @Override
  public float getProgress() {
    return 0;
  }

  @Override
  public void setStatus(String status) {}
}
