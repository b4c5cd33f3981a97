package refold;

import java.io.IOException;
import java.lang.reflect.Field;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.MapRunnable;
import org.apache.hadoop.mapreduce.InputFormat;
import org.apache.hadoop.mapreduce.InputSplit;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.RecordReader;
import org.apache.hadoop.mapreduce.TaskAttemptID;
import org.apache.hadoop.mapreduce.TaskCounter;
import org.apache.hadoop.mapreduce.lib.input.LineRecordReader;
import org.apache.hadoop.mapreduce.lib.map.WrappedMapper;
import org.apache.hadoop.mapreduce.task.MapContextImpl;
import org.apache.hadoop.util.ReflectionUtils;
import refold.Wire.Message;

/** A map task: the job's reader and mapper on one split, in either API. */
final class Mapping {
  private final Task task;
  private final JobConf conf;
  private final Message request;
  private final List<Place> places = new ArrayList<>();

  /** A probe reads only so many records. */
  private final long mostRead;

  private long read;
  private long written;
  private Task.Sink sink;

  Mapping(Task task, Message request) {
    this.task = task;
    this.request = request;
    conf = task.conf;
    mostRead = request.number("most");
    request.<List<Message>>at("places").forEach(range -> places.add(new Place(range)));
  }

  /** Gives the size of each partition in the run that it has written. */
  List<Long> run() throws Exception {
    boolean isNew = conf.getUseNewMapper();
    task.setUp(isNew);
    Object split = new Splits(conf).filled(request.at("template"), places);
    MapBuffer buffer =
        conf.getNumReduceTasks() == 0 ? null : new MapBuffer(task, request.at("out"));
    sink = buffer == null ? task.output(isNew) : buffer;
    if (isNew) {
      runNew((InputSplit) split);
    } else {
      runOld((org.apache.hadoop.mapred.InputSplit) split);
    }
    sink.close();
    task.commit();
    task.incrCounter(TaskCounter.MAP_INPUT_RECORDS, read);
    task.incrCounter(TaskCounter.MAP_OUTPUT_RECORDS, written);
    return buffer == null ? List.of() : buffer.sections;
  }

  private void write(Object key, Object value) throws IOException, InterruptedException {
    written++;
    sink.write(plain(key), plain(value));
  }

  /** Writers insist on the very class that the job has named. */
  private static Object plain(Object given) {
    return given instanceof Place.Offset ? new LongWritable(((Place.Offset) given).get()) : given;
  }

  private boolean counted(boolean hasRecord) {
    read += hasRecord ? 1 : 0;
    return hasRecord;
  }

  @SuppressWarnings("unchecked")
  private void runNew(InputSplit split) throws Exception {
    var mapper =
        (Mapper<Object, Object, Object, Object>)
            ReflectionUtils.newInstance(task.context.getMapperClass(), conf);
    var format =
        (InputFormat<Object, Object>)
            ReflectionUtils.newInstance(task.context.getInputFormatClass(), conf);
    Place.isOpening = true;
    try (var reader = format.createRecordReader(split, task.context)) {
      var context =
          new MapContextImpl<Object, Object, Object, Object>(
              conf, task.id, reader, null, task.committer, task, split) {
            @Override
            public boolean nextKeyValue() throws IOException, InterruptedException {
              return counted(read < mostRead && super.nextKeyValue());
            }

            @Override
            public void write(Object key, Object value) throws IOException, InterruptedException {
              Mapping.this.write(key, value);
            }

            @Override
            public TaskAttemptID getTaskAttemptID() {
              Place.isFrameworks(Place.NUMBER);
              return super.getTaskAttemptID();
            }
          };
      var wrapped = new WrappedMapper<Object, Object, Object, Object>().getMapContext(context);
      reader.initialize(split, wrapped);
      Place.isOpening = false;
      if (request.is("lines")) {
        watchOffsets(reader);
      }
      mapper.run(wrapped);
    }
  }

  /** The reader of lines may lie within others, as under {@code MultipleInputs} and Pig. */
  private static void watchOffsets(Object reader) throws ReflectiveOperationException {
    if (reader instanceof LineRecordReader) {
      Fields.named(LineRecordReader.class, "key").set(reader, new Place.Offset());
    } else if (reader instanceof RecordReader) {
      for (Field field : Fields.of(reader.getClass())) {
        watchOffsets(field.get(reader));
      }
    }
  }

  @SuppressWarnings("unchecked")
  private void runOld(org.apache.hadoop.mapred.InputSplit split) throws IOException {
    if (split instanceof Place.OldSplit) {
      conf.set("mapreduce.map.input.file", places.get(0).path.toString());
      conf.setLong("mapreduce.map.input.start", places.get(0).start);
      conf.setLong("mapreduce.map.input.length", places.get(0).length);
      // Setting them has read them, on behalf of their deprecated names.
      Place.looks.clear();
    }
    task.oldSplit = split;
    Place.isOpening = true;
    try (var reader = new OldReader(conf.getInputFormat().getRecordReader(split, conf, task))) {
      Place.isOpening = false;
      MapRunnable<Object, Object, Object, Object> runner =
          ReflectionUtils.newInstance(conf.getMapRunnerClass(), conf);
      runner.run(reader, Reducing.collector(this::write), task);
    }
  }

  /** A reader of the old API that counts its records, and watches their offsets. */
  private final class OldReader implements org.apache.hadoop.mapred.RecordReader<Object, Object> {
    private final org.apache.hadoop.mapred.RecordReader<Object, Object> reader;

    OldReader(org.apache.hadoop.mapred.RecordReader<Object, Object> reader) {
      this.reader = reader;
    }

    @Override
    public boolean next(Object key, Object value) throws IOException {
      return counted(read < mostRead && reader.next(key, value));
    }

    @Override
    public Object createKey() {
      Object key = reader.createKey();
      return request.is("lines") && key instanceof LongWritable ? new Place.Offset() : key;
    }

    @Override
    public Object createValue() {
      return reader.createValue();
    }

    @Override
    public long getPos() throws IOException {
      Place.looks.add(Place.OFFSET);
      return reader.getPos();
    }

    @Override
    public void close() throws IOException {
      reader.close();
    }

    @Override
    public float getProgress() throws IOException {
      return reader.getProgress();
    }
  }
}
