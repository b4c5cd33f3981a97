package refold;

import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapred.JobContextImpl;
import org.apache.hadoop.mapred.JobStatus;
import org.apache.hadoop.mapred.LocalJobRunner;
import org.apache.hadoop.mapreduce.Counters;
import org.apache.hadoop.mapreduce.JobID;
import org.apache.hadoop.mapreduce.protocol.ClientProtocol;
import org.apache.hadoop.mapreduce.protocol.ClientProtocolProvider;
import org.apache.hadoop.security.Credentials;
import refold.Wire.Message;

/** Hands each job that the driver submits to refold. The job has ended when its submission has. */
public final class Runner extends LocalJobRunner {
  private static final long POLL_MILLISECONDS = 20;
  private static final Map<String, JobStatus> statuses = new ConcurrentHashMap<>();
  private static final Map<String, Counters> counters = new ConcurrentHashMap<>();

  /** Hadoop takes the first provider that accepts, and refold's jar comes first. */
  public static final class Provider extends ClientProtocolProvider {
    @Override
    public ClientProtocol create(Configuration conf) throws IOException {
      // As the local runner's provider does. The old API cuts its splits by that.
      conf.setInt("mapreduce.job.maps", 1);
      LocalFiles.checked.remove();
      return new Runner(conf);
    }

    @Override
    public ClientProtocol create(InetSocketAddress address, Configuration conf) throws IOException {
      return create(conf);
    }

    @Override
    public void close(ClientProtocol runner) {}
  }

  private Runner(Configuration conf) throws IOException {
    super(conf);
  }

  /** Hadoop's own folder in /tmp is writable only by its first user, and only grows. */
  @Override
  public String getStagingAreaDir() {
    return new Path("file", null, Main.staging + "/.staging").toString();
  }

  /** A job gets it after the check of its outputs. Those of one that then fails must not linger. */
  @Override
  public JobID getNewJobID() {
    LocalFiles.submitted.set(LocalFiles.checked.get());
    LocalFiles.checked.remove();
    return super.getNewJobID();
  }

  @Override
  public org.apache.hadoop.mapreduce.JobStatus submitJob(JobID id, String folder, Credentials keys)
      throws IOException {
    try {
      var job = new Submission(id, folder);
      synchronized (Runner.class) {
        Main.wire.send(job.described());
        Message order;
        while (!(order = Main.wire.receive()).get("do").equals("end")) {
          Main.wire.send(obey(order, job, keys));
        }
        end(job, order);
      }
      FileUtil.fullyDelete(job.folder);
      return getJobStatus(id);
    } catch (ReflectiveOperationException | InterruptedException error) {
      throw new IOException(error);
    }
  }

  /** Either order writes in the folders that stand in for the job's outputs. */
  private Map<String, ?> obey(Message order, Submission job, Credentials keys) {
    LocalFiles.standIns = order.at("outputs");
    try {
      if (order.get("do").equals("commit")) {
        var context = new JobContextImpl(Task.committing(job.conf), job.id);
        job.committer().commitJob(context);
        return Map.of();
      }
      super.submitJob(job.id, job.folder.toString(), keys);
      while (!super.getJobStatus(job.id).isJobComplete()) {
        Thread.sleep(POLL_MILLISECONDS);
      }
      if (super.getJobStatus(job.id).getState() != JobStatus.State.SUCCEEDED) {
        return Map.of("failure", "it failed on the local runner, which logs why");
      }
      return Map.of("counters", Task.amounts(super.getJobCounters(job.id)));
    } catch (Exception error) {
      return Map.of("failure", Worker.trace(error));
    } finally {
      LocalFiles.standIns = Map.of();
    }
  }

  private static void end(Submission job, Message outcome) {
    boolean hasFailed = outcome.is("failed");
    var totals = new Counters();
    Map<String, Map<String, Long>> groups = outcome.at("counters");
    groups.forEach(
        (group, own) -> own.forEach((n, sum) -> totals.findCounter(group, n).setValue(sum)));
    counters.put(job.id.toString(), totals);
    LocalFiles.made.addAll(hasFailed ? List.of() : job.outputs);
    int state = hasFailed ? JobStatus.FAILED : JobStatus.SUCCEEDED;
    var id = org.apache.hadoop.mapred.JobID.downgrade(job.id);
    String user = job.conf.getUser();
    statuses.put(
        id.toString(),
        new JobStatus(id, 1f, 1f, state, user, job.conf.getJobName(), job.folder + "/job.xml", ""));
  }

  @Override
  public org.apache.hadoop.mapreduce.JobStatus getJobStatus(JobID id) {
    return statuses.get(id.toString());
  }

  @Override
  public Counters getJobCounters(JobID id) {
    return counters.get(id.toString());
  }

  /** A job has ended by the time that its driver could kill it. */
  @Override
  public void killJob(JobID id) {}
}
