package refold;

import java.io.File;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.ToIntBiFunction;
import org.apache.hadoop.io.RawComparator;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapreduce.Partitioner;
import org.apache.hadoop.mapreduce.TaskCounter;
import org.apache.hadoop.util.IndexedSortable;
import org.apache.hadoop.util.QuickSort;
import org.apache.hadoop.util.ReflectionUtils;

/**
 * Turns a mapper's records into a run. Records whose keys have the same bytes form a <i>group</i>,
 * found by hashing, so only the distinct keys are sorted.
 */
final class MapBuffer implements Task.Sink, IndexedSortable {
  /** Past so many bytes, the records so far are spilled. */
  private static final int MOST_BYTES = 128 << 20;

  /** The fields of a group and of a value, each of which is some ints in an array. */
  private static final int KEY = 0,
      KEY_LENGTH = 1,
      PARTITION = 2,
      FIRST = 3,
      LAST = 4,
      HASH = 5,
      GROUP = 6;

  private static final int START = 0, LENGTH = 1, NEXT = 2, VALUE = 3;

  /** The sizes of the run's sections, once it is closed. */
  List<Long> sections;

  private final Task task;
  private final String path;
  private final int partitions;
  private final ToIntBiFunction<Object, Object> partitioner;
  private final RawComparator<?> comparator;
  private final Combining combining;
  private final Bytes key;
  private final Bytes value;

  /** Each as its file and its sections. */
  private final List<List<?>> spills = new ArrayList<>();

  private byte[] data = new byte[1 << 16];
  private int[] groups = new int[GROUP << 10];
  private int[] values = new int[VALUE << 10];

  /** A hash table of the places of groups, with -1 for none. For the sort it lists them. */
  private int[] table = empty(1 << 12);

  private int dataEnd;
  private int groupsEnd;
  private int valuesEnd;
  private long bytes;

  MapBuffer(Task task, String path) throws IOException, ClassNotFoundException {
    this.task = task;
    this.path = path;
    JobConf conf = task.conf;
    partitions = conf.getNumReduceTasks();
    partitioner = partitions == 1 ? (k, v) -> 0 : partitionerOf(conf);
    comparator = conf.getOutputKeyComparator();
    combining = new Combining(task);
    key = new Bytes(conf, conf.getMapOutputKeyClass(), "key");
    value = new Bytes(conf, conf.getMapOutputValueClass(), "value");
  }

  @SuppressWarnings("unchecked")
  private ToIntBiFunction<Object, Object> partitionerOf(JobConf conf)
      throws ClassNotFoundException {
    if (conf.getUseNewMapper()) {
      var own =
          (Partitioner<Object, Object>)
              ReflectionUtils.newInstance(task.context.getPartitionerClass(), conf);
      return (k, v) -> own.getPartition(k, v, partitions);
    }
    org.apache.hadoop.mapred.Partitioner<Object, Object> own =
        ReflectionUtils.newInstance(conf.getPartitionerClass(), conf);
    return (k, v) -> own.getPartition(k, v, partitions);
  }

  private static int[] empty(int size) {
    var table = new int[size];
    Arrays.fill(table, -1);
    return table;
  }

  /** A mapper may write from several threads. */
  @Override
  public synchronized void write(Object givenKey, Object givenValue)
      throws IOException, InterruptedException {
    int partition = partitioner.applyAsInt(givenKey, givenValue);
    if (partition < 0 || partition >= partitions) {
      throw new IOException("Illegal partition for " + givenKey + " (" + partition + ")");
    }
    key.take(givenKey);
    value.take(givenValue);
    bytes += key.length + value.length;
    int group = groupOf(partition);
    if (valuesEnd == values.length) {
      values = Arrays.copyOf(values, 2 * valuesEnd);
    }
    values[valuesEnd + START] = append(value);
    values[valuesEnd + LENGTH] = value.length;
    values[valuesEnd + NEXT] = -1;
    if (groups[group + FIRST] < 0) {
      groups[group + FIRST] = valuesEnd;
    } else {
      values[groups[group + LAST] + NEXT] = valuesEnd;
    }
    groups[group + LAST] = valuesEnd;
    valuesEnd += VALUE;
    if (dataEnd + 4L * (groupsEnd + valuesEnd) > MOST_BYTES) {
      spill(path + "." + spills.size());
    }
  }

  private int groupOf(int partition) {
    int hash = partition;
    for (int at = 0; at < key.length; at++) {
      hash = (hash ^ key.data[at]) * 0x01000193;
    }
    hash ^= hash >>> 15;
    int slot = hash & table.length - 1;
    for (int group; (group = table[slot]) >= 0; slot = slot + 1 & table.length - 1) {
      int start = groups[group + KEY];
      if (groups[group + HASH] == hash
          && groups[group + PARTITION] == partition
          && Arrays.equals(
              data, start, start + groups[group + KEY_LENGTH], key.data, 0, key.length)) {
        return group;
      }
    }
    int group = table[slot] = groupsEnd;
    if (groupsEnd == groups.length) {
      groups = Arrays.copyOf(groups, 2 * groupsEnd);
    }
    groups[group + KEY] = append(key);
    groups[group + KEY_LENGTH] = key.length;
    groups[group + PARTITION] = partition;
    groups[group + FIRST] = -1;
    groups[group + HASH] = hash;
    groupsEnd += GROUP;
    if (groupsEnd / GROUP > table.length / 2) {
      growTable();
    }
    return group;
  }

  private void growTable() {
    table = empty(4 * table.length);
    for (int group = 0; group < groupsEnd; group += GROUP) {
      int slot = groups[group + HASH] & table.length - 1;
      while (table[slot] >= 0) {
        slot = slot + 1 & table.length - 1;
      }
      table[slot] = group;
    }
  }

  private int append(Bytes given) {
    if (given.length > data.length - dataEnd) {
      data = Arrays.copyOf(data, Math.max(2 * data.length, Math.addExact(dataEnd, given.length)));
    }
    System.arraycopy(given.data, 0, data, dataEnd, given.length);
    dataEnd += given.length;
    return dataEnd - given.length;
  }

  @Override
  public int compare(int i, int j) {
    int one = table[i];
    int other = table[j];
    int order = groups[one + PARTITION] - groups[other + PARTITION];
    if (order == 0) {
      order =
          comparator.compare(
              data,
              groups[one + KEY],
              groups[one + KEY_LENGTH],
              data,
              groups[other + KEY],
              groups[other + KEY_LENGTH]);
    }
    return order == 0 ? one - other : order;
  }

  @Override
  public void swap(int i, int j) {
    int one = table[i];
    table[i] = table[j];
    table[j] = one;
  }

  private List<Long> spill(String to) throws IOException, InterruptedException {
    int count = groupsEnd / GROUP;
    Arrays.setAll(table, at -> at * GROUP);
    if (count > 1) {
      new QuickSort().sort(this, 0, count);
    }
    try (var run = new RunWriter(to)) {
      var sorted = new Sorted(count);
      for (; sorted.partition < partitions; sorted.partition++) {
        combining.writeSection(sorted, run);
      }
      spills.add(List.of(to, run.sections));
      Arrays.fill(table, -1);
      dataEnd = groupsEnd = valuesEnd = 0;
      return run.sections;
    }
  }

  @Override
  public synchronized void close() throws IOException, InterruptedException {
    task.incrCounter(TaskCounter.MAP_OUTPUT_BYTES, bytes);
    if (spills.isEmpty()) {
      sections = spill(path);
      return;
    }
    spill(path + "." + spills.size());
    sections = combining.merge(spills, path);
    spills.forEach(spill -> new File((String) spill.get(0)).delete());
  }

  /** The buffer's records in their order, as far as they are of the present partition. */
  private final class Sorted extends Records {
    int partition;
    private final int count;
    private int nextGroup;
    private int nextValue = -1;

    Sorted(int count) {
      this.count = count;
      data = MapBuffer.this.data;
    }

    @Override
    boolean isEmpty() {
      // A combiner may have left some of the last partition unread.
      while (nextGroup < count && groups[table[nextGroup] + PARTITION] < partition) {
        nextGroup++;
      }
      return nextGroup == count || groups[table[nextGroup] + PARTITION] > partition;
    }

    @Override
    public boolean next() {
      if (nextValue < 0) {
        if (isEmpty()) {
          return false;
        }
        int group = table[nextGroup++];
        keyStart = groups[group + KEY];
        keyLength = groups[group + KEY_LENGTH];
        nextValue = groups[group + FIRST];
      }
      valueStart = values[nextValue + START];
      valueLength = values[nextValue + LENGTH];
      nextValue = values[nextValue + NEXT];
      return true;
    }

    @Override
    public void close() {
      nextValue = -1;
    }
  }
}
