import java.io.IOException;
import java.util.ArrayList;
import java.util.Locale;
import org.apache.hadoop.conf.Configured;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.reduce.IntSumReducer;
import org.apache.hadoop.util.Tool;
import org.apache.hadoop.util.ToolRunner;

/**
 * Counts pairs of words in a line: {@code Pairs [-D window=N] INPUT OUTPUT}.
 *
 * <p>Without a window those are its bigrams. With one they are its co-occurrence matrix: each word
 * with each that stands up to N places before or after it.
 */
public final class Pairs extends Configured implements Tool {
  /** Writes each pair of a line. */
  public static final class PairMapper extends Mapper<Object, Text, Text, IntWritable> {
    private static final IntWritable ONE = new IntWritable(1);
    private final Text pair = new Text();
    private int window;

    @Override
    protected void setup(Context context) {
      window = context.getConfiguration().getInt("window", 0);
    }

    @Override
    protected void map(Object offset, Text line, Context context)
        throws IOException, InterruptedException {
      var words = new ArrayList<String>();
      String text = line.toString().toLowerCase(Locale.ROOT) + " ";
      for (int start = 0, end = 0; end < text.length(); end++) {
        if (!Character.isLetter(text.charAt(end))) {
          if (end > start) {
            words.add(text.substring(start, end));
          }
          start = end + 1;
        }
      }
      for (int at = 0; at < words.size(); at++) {
        int last = Math.min(words.size() - 1, at + Math.max(window, 1));
        for (int other = Math.max(0, at - window); other <= last; other++) {
          if (other != at) {
            pair.set(words.get(at) + " " + words.get(other));
            context.write(pair, ONE);
          }
        }
      }
    }
  }

  @Override
  public int run(String[] arguments) throws Exception {
    Job job = Job.getInstance(getConf(), "pairs");
    job.setJarByClass(Pairs.class);
    job.setMapperClass(PairMapper.class);
    job.setCombinerClass(IntSumReducer.class);
    job.setReducerClass(IntSumReducer.class);
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(IntWritable.class);
    FileInputFormat.addInputPath(job, new Path(arguments[0]));
    FileOutputFormat.setOutputPath(job, new Path(arguments[1]));
    return job.waitForCompletion(true) ? 0 : 1;
  }

  public static void main(String[] arguments) throws Exception {
    System.exit(ToolRunner.run(new Pairs(), arguments));
  }
}
