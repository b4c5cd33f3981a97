package refold;

import java.io.IOException;
import java.io.InterruptedIOException;
import java.io.UncheckedIOException;
import java.util.Iterator;
import java.util.List;
import java.util.NoSuchElementException;
import org.apache.hadoop.io.DataInputBuffer;
import org.apache.hadoop.io.RawComparator;
import org.apache.hadoop.io.serializer.Deserializer;
import org.apache.hadoop.io.serializer.SerializationFactory;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.OutputCollector;
import org.apache.hadoop.mapreduce.Counter;
import org.apache.hadoop.mapreduce.Reducer;
import org.apache.hadoop.mapreduce.TaskCounter;
import org.apache.hadoop.mapreduce.counters.GenericCounter;
import org.apache.hadoop.mapreduce.lib.reduce.WrappedReducer;
import org.apache.hadoop.mapreduce.task.ReduceContextImpl;
import org.apache.hadoop.util.ReflectionUtils;

/** One pass of a reducer or a combiner over sorted records, in either API. */
final class Reducing {
  private final Task task;
  private final JobConf conf;
  private final Records records;
  private final RawComparator<Object> grouping;
  private final Task.Sink sink;
  private final Counter groups = new Tally();
  private final Counter values = new Tally();
  private long written;

  @SuppressWarnings("unchecked")
  Reducing(Task task, Records records, RawComparator<?> grouping, Task.Sink sink) {
    this.task = task;
    this.records = records;
    this.grouping = (RawComparator<Object>) grouping;
    this.sink = sink;
    conf = task.conf;
  }

  /** A reduce task, on these sections of runs. */
  static void reduce(Task task, List<List<?>> sections) throws Exception {
    JobConf conf = task.conf;
    boolean isNew = conf.getUseNewReducer();
    task.setUp(isNew);
    Task.Sink output = task.output(isNew);
    var records = new Merged(sections, conf.getOutputKeyComparator());
    var reducing = new Reducing(task, records, conf.getOutputValueGroupingComparator(), output);
    reducing.run(isNew ? task.context.getReducerClass() : conf.getReducerClass());
    output.close();
    task.commit();
    task.incrCounter(TaskCounter.REDUCE_INPUT_GROUPS, reducing.groups.getValue());
    task.incrCounter(TaskCounter.REDUCE_INPUT_RECORDS, reducing.values());
    task.incrCounter(TaskCounter.REDUCE_OUTPUT_RECORDS, reducing.written);
  }

  static OutputCollector<Object, Object> collector(Task.Sink sink) {
    return (key, value) -> {
      try {
        sink.write(key, value);
      } catch (InterruptedException error) {
        throw new InterruptedIOException();
      }
    };
  }

  long values() {
    return values.getValue();
  }

  private void write(Object key, Object value) throws IOException, InterruptedException {
    written++;
    sink.write(key, value);
  }

  @SuppressWarnings("unchecked")
  void run(Class<?> kind) throws IOException, InterruptedException {
    Object reducer = ReflectionUtils.newInstance(kind, conf);
    var keys = (Class<Object>) conf.getMapOutputKeyClass();
    var items = (Class<Object>) conf.getMapOutputValueClass();
    if (!(reducer instanceof Reducer)) {
      try (var old = (org.apache.hadoop.mapred.Reducer<Object, Object, Object, Object>) reducer) {
        var output = collector(this::write);
        for (var group = new OldGroups(keys, items); group.begin(); groups.increment(1)) {
          old.reduce(group.key, group, output, task);
        }
      }
      return;
    }
    var context =
        new ReduceContextImpl<Object, Object, Object, Object>(
            conf,
            task.id,
            records,
            groups,
            values,
            null,
            task.committer,
            task,
            grouping,
            keys,
            items) {
          @Override
          public void write(Object key, Object value) throws IOException, InterruptedException {
            Reducing.this.write(key, value);
          }
        };
    var wrapped = new WrappedReducer<Object, Object, Object, Object>().getReducerContext(context);
    ((Reducer<Object, Object, Object, Object>) reducer).run(wrapped);
  }

  /** A counter for one thread. */
  private static final class Tally extends GenericCounter {
    private long count;

    @Override
    public void increment(long amount) {
      count += amount;
    }

    @Override
    public long getValue() {
      return count;
    }
  }

  /** The values of each group in turn, as the old API has them. */
  private final class OldGroups implements Iterator<Object> {
    /** The group's first. */
    Object key;

    private final DataInputBuffer in = new DataInputBuffer();
    private final Deserializer<Object> keys;
    private final Deserializer<Object> items;
    private Object nextKey;
    private Object value;
    private boolean hasRecord;
    private boolean isInGroup;

    OldGroups(Class<Object> keyClass, Class<Object> valueClass) throws IOException {
      var serialization = new SerializationFactory(conf);
      keys = serialization.getDeserializer(keyClass);
      items = serialization.getDeserializer(valueClass);
      keys.open(in);
      items.open(in);
      advance();
    }

    /** Gives whether there is another group. */
    boolean begin() throws IOException {
      while (isInGroup) {
        advance();
      }
      Object spare = key;
      key = nextKey;
      nextKey = spare;
      return isInGroup = hasRecord;
    }

    private void advance() throws IOException {
      if (hasRecord = records.next()) {
        in.reset(records.data, records.keyStart, records.keyLength);
        nextKey = keys.deserialize(nextKey);
      }
      isInGroup = hasRecord && key != null && grouping.compare(key, nextKey) == 0;
    }

    @Override
    public boolean hasNext() {
      return isInGroup;
    }

    @Override
    public Object next() {
      if (!isInGroup) {
        throw new NoSuchElementException("iterate past last value");
      }
      try {
        in.reset(records.data, records.valueStart, records.valueLength);
        value = items.deserialize(value);
        advance();
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
      values.increment(1);
      return value;
    }
  }
}
