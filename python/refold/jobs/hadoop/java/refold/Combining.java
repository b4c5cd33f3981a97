package refold;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.io.RawComparator;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapreduce.TaskCounter;

/** Writes sorted records to a run, through the job's combiner if it has one. */
final class Combining {
  private final Task task;
  private final JobConf conf;
  private final Class<?> combiner;
  private final RawComparator<?> order;

  Combining(Task task) throws ClassNotFoundException {
    // How often a combiner runs is open, so a probe must not compare what it counts.
    this.task = Place.isProbed ? task.uncounted() : task;
    conf = task.conf;
    combiner =
        conf.getCombinerClass() == null ? task.context.getCombinerClass() : conf.getCombinerClass();
    order = conf.getOutputKeyComparator();
  }

  /** Each run is given as its file and the sizes of its sections. Gives those of the new one. */
  List<Long> merge(List<? extends List<?>> runs, String path)
      throws IOException, InterruptedException {
    var offsets = new long[runs.size()];
    try (var merged = new RunWriter(path)) {
      for (int partition = 0; partition < conf.getNumReduceTasks(); partition++) {
        var sections = new ArrayList<List<?>>();
        for (int at = 0; at < offsets.length; at++) {
          long size = (Long) ((List<?>) runs.get(at).get(1)).get(partition);
          sections.add(List.of(runs.get(at).get(0), offsets[at], size));
          offsets[at] += size;
        }
        writeSection(new Merged(sections, order), merged);
      }
      return merged.sections;
    }
  }

  void writeSection(Records records, RunWriter run) throws IOException, InterruptedException {
    if (combiner == null || records.isEmpty()) {
      while (records.next()) {
        run.write(
            records.data,
            records.keyStart,
            records.keyLength,
            records.data,
            records.valueStart,
            records.valueLength);
      }
    } else {
      var sink = new Combined(run);
      var reducing = new Reducing(task, records, conf.getCombinerKeyGroupingComparator(), sink);
      reducing.run(combiner);
      task.incrCounter(TaskCounter.COMBINE_INPUT_RECORDS, reducing.values());
      task.incrCounter(TaskCounter.COMBINE_OUTPUT_RECORDS, sink.count);
    }
    records.close();
    run.endSection();
  }

  /** What the combiner writes. */
  private final class Combined implements Task.Sink {
    long count;
    private final RunWriter run;
    private final Bytes value = new Bytes(conf, conf.getMapOutputValueClass(), "value");
    private Bytes key = new Bytes(conf, conf.getMapOutputKeyClass(), "key");
    private Bytes lastKey = new Bytes(conf, conf.getMapOutputKeyClass(), "key");

    Combined(RunWriter run) throws IOException {
      this.run = run;
    }

    @Override
    public void write(Object givenKey, Object givenValue) throws IOException {
      key.take(givenKey);
      value.take(givenValue);
      if (count++ > 0
          && order.compare(lastKey.data, 0, lastKey.length, key.data, 0, key.length) > 0) {
        throw new Declined("its combiner writes keys out of their order");
      }
      run.write(key.data, 0, key.length, value.data, 0, value.length);
      Bytes next = lastKey;
      lastKey = key;
      key = next;
    }
  }
}
