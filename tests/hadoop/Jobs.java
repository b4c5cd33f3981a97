import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.nio.file.Files;
import java.time.LocalDate;
import java.util.HashSet;
import java.util.Iterator;
import java.util.Set;
import org.apache.hadoop.conf.Configured;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.*;
import org.apache.hadoop.io.compress.GzipCodec;
import org.apache.hadoop.mapred.JobClient;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.MapReduceBase;
import org.apache.hadoop.mapred.OutputCollector;
import org.apache.hadoop.mapred.Reporter;
import org.apache.hadoop.mapreduce.*;
import org.apache.hadoop.mapreduce.lib.input.*;
import org.apache.hadoop.mapreduce.lib.output.*;
import org.apache.hadoop.mapreduce.lib.reduce.LongSumReducer;
import org.apache.hadoop.util.Tool;
import org.apache.hadoop.util.ToolRunner;

/** The tests' jobs: {@code Jobs [-D...] NAME INPUT OUTPUT}. */
public class Jobs extends Configured implements Tool {
  static String needle;
  static long lines;

  /** A key that has no raw comparator. */
  public static class Word implements WritableComparable<Word> {
    String text = "";

    public void write(DataOutput out) throws IOException {
      out.writeUTF(text);
    }

    public void readFields(DataInput in) throws IOException {
      text = in.readUTF();
    }

    public int compareTo(Word other) {
      return other.text.compareTo(text);
    }

    @Override
    public String toString() {
      return text;
    }
  }

  public static class ByLength extends Partitioner<Word, LongWritable> {
    public int getPartition(Word key, LongWritable value, int count) {
      return key.text.length() % count;
    }
  }

  public static class Unstopped extends Mapper<Object, Text, Word, LongWritable> {
    private final Set<String> stop = new HashSet<>();

    @Override
    protected void setup(Context context) throws IOException {
      stop.addAll(Files.readAllLines(java.nio.file.Path.of("stop")));
      stop.addAll(Files.readAllLines(java.nio.file.Path.of("more/words")));
    }

    @Override
    protected void map(Object key, Text line, Context context)
        throws IOException, InterruptedException {
      var word = new Word();
      for (String text : line.toString().split(" ")) {
        word.text = text;
        if (stop.contains(text)) {
          context.getCounter("words", "stopped").increment(1);
        } else {
          context.write(word, new LongWritable(1));
        }
      }
    }
  }

  public static class Weights extends Mapper<Text, Text, Word, LongWritable> {
    @Override
    protected void map(Text key, Text weight, Context context)
        throws IOException, InterruptedException {
      var word = new Word();
      word.text = key.toString();
      context.write(word, new LongWritable(Long.parseLong(weight.toString())));
    }
  }

  public static class Filing extends Reducer<Word, LongWritable, Word, LongWritable> {
    private MultipleOutputs<Word, LongWritable> outputs;

    @Override
    protected void setup(Context context) {
      outputs = new MultipleOutputs<>(context);
    }

    @Override
    protected void reduce(Word key, Iterable<LongWritable> values, Context context)
        throws IOException, InterruptedException {
      long sum = 0;
      for (LongWritable value : values) {
        sum += value.get();
      }
      context.getCounter("words", "distinct").increment(1);
      context.write(key, new LongWritable(sum));
      outputs.write(key, new LongWritable(sum), sum % 2 == 0 ? "even/part" : "odd/part");
    }

    @Override
    protected void cleanup(Context context) throws IOException, InterruptedException {
      outputs.close();
    }
  }

  /** What it writes for each line is a setting. */
  public static class Lines extends Mapper<LongWritable, Text, Text, LongWritable> {
    private boolean isFirst = true;

    @Override
    protected void map(LongWritable offset, Text line, Context context)
        throws IOException, InterruptedException {
      String key = line.toString().split(" ", -1)[0] + "";
      String rare = line.find("rare") < 0 ? "" : "rare ";
      switch (context.getConfiguration().get(rare + "key", "word")) {
        case "offset" -> key = offset + " " + key;
        case "path" -> key = ((FileSplit) context.getInputSplit()).getPath().getName();
        case "task" -> key = context.getTaskAttemptID().getTaskID().getId() + " " + key;
        case "year" -> key = "" + LocalDate.now().getYear();
        case "header" -> key = isFirst ? "header" : key;
        case "fail" -> throw new IllegalStateException("a rare line");
        default -> {}
      }
      isFirst = false;
      context.write(new Text(key), new LongWritable(1));
    }
  }

  public static class Sums extends Reducer<Text, LongWritable, Text, LongWritable> {
    @Override
    protected void reduce(Text key, Iterable<LongWritable> values, Context context)
        throws IOException, InterruptedException {
      long total = 0;
      for (LongWritable value : values) {
        total += value.get();
      }
      context.write(key, new LongWritable(total));
    }
  }

  public static class Needles extends Mapper<Object, Text, Text, LongWritable> {
    @Override
    protected void map(Object key, Text line, Context context)
        throws IOException, InterruptedException {
      context.write(new Text("" + line.toString().contains("" + needle)), new LongWritable(1));
    }
  }

  public static class Counting extends Mapper<Object, Text, Text, LongWritable> {
    @Override
    protected void map(Object key, Text line, Context context)
        throws IOException, InterruptedException {
      context.write(new Text(), new LongWritable(lines++));
    }
  }

  public static class Counted extends Reducer<Text, LongWritable, Text, LongWritable> {
    @Override
    protected void cleanup(Context context) throws IOException, InterruptedException {
      context.write(new Text("lines"), new LongWritable(lines));
    }

    @Override
    protected void reduce(Text key, Iterable<LongWritable> values, Context context) {}
  }

  public static class Shorter extends Mapper<Text, LongWritable, Text, LongWritable> {
    @Override
    protected void map(Text key, LongWritable count, Context context)
        throws IOException, InterruptedException {
      context.write(new Text(key.toString().replaceFirst(".$", "")), count);
    }
  }

  public static class OldWords extends MapReduceBase
      implements org.apache.hadoop.mapred.Mapper<LongWritable, Text, Text, Text> {
    private String file;

    @Override
    public void configure(JobConf conf) {
      file = conf.getBoolean("named", false) ? new Path(conf.get("map.input.file")).getName() : "";
    }

    public void map(LongWritable key, Text line, OutputCollector<Text, Text> out, Reporter reporter)
        throws IOException {
      reporter.incrCounter("lines", "all", 1);
      out.collect(new Text(line + " " + file), new Text("" + line.getLength()));
    }
  }

  public static class FirstWord extends WritableComparator {
    public FirstWord() {
      super(Text.class, true);
    }

    @Override
    @SuppressWarnings("rawtypes")
    public int compare(WritableComparable one, WritableComparable other) {
      return one.toString().split(" ", -1)[0].compareTo(other.toString().split(" ", -1)[0]);
    }
  }

  /** It leaves most values unread. */
  public static class OldFirstTwo extends MapReduceBase
      implements org.apache.hadoop.mapred.Reducer<Text, Text, Text, Text> {
    public void reduce(
        Text key, Iterator<Text> values, OutputCollector<Text, Text> out, Reporter reporter)
        throws IOException {
      for (int taken = 0; taken < 2 && values.hasNext(); taken++) {
        out.collect(key, values.next());
      }
    }
  }

  public static class Unchecked extends TextOutputFormat<Text, LongWritable> {
    @Override
    public void checkOutputSpecs(JobContext job) {}
  }

  private Job job(String input, String output) throws IOException {
    Job job = Job.getInstance(getConf(), "test");
    job.setJarByClass(Jobs.class);
    job.setMapperClass(Lines.class);
    job.setReducerClass(Sums.class);
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(LongWritable.class);
    FileInputFormat.addInputPath(job, new Path(input));
    FileOutputFormat.setOutputPath(job, new Path(output));
    return job;
  }

  private void old(String input, String output) throws IOException {
    var conf = new JobConf(getConf(), Jobs.class);
    conf.setMapperClass(OldWords.class);
    conf.setReducerClass(OldFirstTwo.class);
    conf.setOutputKeyClass(Text.class);
    conf.setOutputValueGroupingComparator(FirstWord.class);
    org.apache.hadoop.mapred.FileInputFormat.setInputPaths(conf, input);
    org.apache.hadoop.mapred.FileOutputFormat.setOutputPath(conf, new Path(output));
    System.out.println(JobClient.runJob(conf).getCounters().findCounter("lines", "all").getValue());
  }

  /** Each round takes a letter off every key, until there are few. */
  private void rounds(String input, String output) throws Exception {
    String folder = "rounds-" + Math.random();
    for (int round = 0; ; round++) {
      Job job = job(input, input = folder + "/" + round);
      job.setOutputFormatClass(SequenceFileOutputFormat.class);
      if (round > 0) {
        job.setInputFormatClass(SequenceFileInputFormat.class);
        job.setMapperClass(Shorter.class);
      }
      job.waitForCompletion(false);
      if (job.getCounters().findCounter(TaskCounter.REDUCE_OUTPUT_RECORDS).getValue() < 300) {
        break;
      }
    }
    Job last = job(input, output);
    last.setInputFormatClass(SequenceFileInputFormat.class);
    last.setMapperClass(Shorter.class);
    last.waitForCompletion(false);
    new Path(folder).getFileSystem(getConf()).delete(new Path(folder), true);
  }

  public int run(String[] given) throws Exception {
    Job job = job(given[1], given[2]);
    switch (given[0]) {
      case "everything" -> {
        MultipleInputs.addInputPath(
            job, new Path(given[1]), TextInputFormat.class, Unstopped.class);
        MultipleInputs.addInputPath(
            job, new Path("weights"), KeyValueTextInputFormat.class, Weights.class);
        job.setOutputKeyClass(Word.class);
        job.setPartitionerClass(ByLength.class);
        job.setCombinerClass(LongSumReducer.class);
        job.setReducerClass(Filing.class);
        job.setNumReduceTasks(3);
        FileOutputFormat.setOutputCompressorClass(job, GzipCodec.class);
      }
      case "static" -> {
        needle = "w1";
        job.setMapperClass(Needles.class);
      }
      case "shared" -> {
        job.setMapperClass(Counting.class);
        job.setReducerClass(Counted.class);
      }
      case "days" -> {
        try {
          job("gone", "yesterday").submit();
        } catch (InvalidInputException error) {
          for (var file :
              new Path(".").getFileSystem(getConf()).listStatus(new Path("yesterday"))) {
            System.out.println(file.getPath().getName().charAt(0) == '.');
          }
        }
      }
      case "old" -> {
        old(given[1], given[2]);
        return 0;
      }
      case "rounds" -> {
        rounds(given[1], given[2]);
        return 0;
      }
      case "unchecked" -> job.setOutputFormatClass(Unchecked.class);
      default -> {}
    }
    boolean isDone = job.waitForCompletion(false);
    for (Counter counter : job.getCounters().getGroup("words")) {
      System.out.println(counter.getName() + " " + counter.getValue());
    }
    return isDone ? 0 : 7;
  }

  public static void main(String[] arguments) throws Exception {
    System.exit(ToolRunner.run(new Jobs(), arguments));
  }
}
