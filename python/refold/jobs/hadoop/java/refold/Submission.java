package refold;

import java.io.ByteArrayInputStream;
import java.io.DataInputStream;
import java.io.File;
import java.io.IOException;
import java.net.URI;
import java.net.URISyntaxException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapreduce.JobID;
import org.apache.hadoop.mapreduce.OutputCommitter;
import org.apache.hadoop.mapreduce.TaskAttemptID;
import org.apache.hadoop.mapreduce.TaskID;
import org.apache.hadoop.mapreduce.TaskType;
import org.apache.hadoop.mapreduce.split.SplitMetaInfoReader;
import org.apache.hadoop.mapreduce.task.JobContextImpl;

/** A job as its driver has left it in the staging folder. {@code submission.py} gets it. */
final class Submission {
  private static final Set<String> COMMITTERS =
      Set.of(
          "org.apache.hadoop.mapred.FileOutputCommitter",
          "org.apache.hadoop.mapreduce.lib.output.FileOutputCommitter",
          "org.apache.hadoop.mapreduce.lib.output.NullOutputFormat$2",
          Pig.LAYER + "PigOutputCommitter");

  final JobID id;
  final File folder;
  final JobConf conf = new JobConf(false);
  final Set<String> outputs = new LinkedHashSet<>(LocalFiles.submitted.get());
  private final List<String> globs = new ArrayList<>(LocalFiles.globs.get());

  Submission(JobID id, String staging) {
    this.id = id;
    folder = new File(new Path(staging).toUri().getPath());
    conf.addResource(new Path(staging, "job.xml"));
    LocalFiles.submitted.remove();
    LocalFiles.globs.remove();
  }

  OutputCommitter committer() throws IOException, ClassNotFoundException, InterruptedException {
    var attempt = new TaskAttemptID(new TaskID(id, TaskType.MAP, 0), 0);
    return Task.committer(Task.committing(conf), attempt, conf.getUseNewMapper());
  }

  Map<String, ?> described()
      throws IOException, ReflectiveOperationException, InterruptedException {
    var settings = new HashMap<String, String>();
    conf.forEach(entry -> settings.put(entry.getKey(), entry.getValue()));
    settings.put("mapreduce.job.id", id.toString());
    var job = new HashMap<String, Object>();
    job.put("name", conf.getJobName());
    job.put("settings", settings);
    job.put("reducers", conf.getNumReduceTasks());
    job.put("globs", globs);
    job.put("replaced", List.copyOf(outputs));
    try {
      addNamedOutput();
      List<String> classes = classPath();
      job.put("class_path", classes);
      job.put("files", cached(JobContextImpl.getCacheFiles(conf)));
      job.put("archives", cached(JobContextImpl.getCacheArchives(conf)));
      job.put("splits", splits());
      String committer = committer().getClass().getName();
      if (!COMMITTERS.contains(committer)) {
        throw new Declined("it has a committer of its own, " + committer);
      }
      Statics.requireUnshared(settings, classes);
    } catch (Declined reason) {
      job.put("declined", reason.getMessage());
    }
    job.put("outputs", outputs);
    job.put("made", List.copyOf(LocalFiles.made));
    return job;
  }

  private void addNamedOutput() throws IOException {
    String named = conf.get("mapreduce.output.fileoutputformat.outputdir");
    if (named != null && !Pig.is(conf)) {
      outputs.add(local(new Path(named), "its output"));
    } else if (outputs.isEmpty() && Pig.is(conf)) {
      throw new Declined("it stores nothing on this machine's disk");
    }
  }

  private String local(Path path, String what) throws IOException {
    String local = LocalFiles.local(path, path.getFileSystem(conf));
    if (local == null) {
      throw new Declined(what + " " + path + " is not on this machine's disk");
    }
    return local;
  }

  /** By their names in a task's working folder. */
  private Map<String, String> cached(URI[] given) throws IOException {
    var found = new LinkedHashMap<String, String>();
    for (URI uri : given == null ? new URI[0] : given) {
      var path = new Path(uri.getScheme(), uri.getAuthority(), uri.getPath());
      // The folder of -libjars, whose jars are on the class path.
      if (!path.getName().equals("*")) {
        String name = uri.getFragment() == null ? path.getName() : uri.getFragment();
        found.put(name, local(path, "its cached file"));
      }
    }
    return found;
  }

  /** What the driver has beyond the JVM's own class path, and what the job adds. */
  private List<String> classPath() throws IOException {
    var found = new ArrayList<String>();
    ClassLoader loader = Thread.currentThread().getContextClassLoader();
    for (; loader instanceof URLClassLoader; loader = loader.getParent()) {
      var own = new ArrayList<String>();
      for (URL url : ((URLClassLoader) loader).getURLs()) {
        try {
          own.add(local(new Path(url.toURI()), "its jar"));
        } catch (URISyntaxException error) {
          own.add(url.getPath());
        }
      }
      found.addAll(0, own);
    }
    var added =
        Arrays.asList(
            JobContextImpl.getFileClassPaths(conf), JobContextImpl.getArchiveClassPaths(conf));
    for (Path[] paths : added) {
      for (Path path : paths == null ? new Path[0] : paths) {
        found.add(local(path, "its jar"));
      }
    }
    // The first of these has the same as the user's jar.
    found.removeIf(path -> path.matches(".*/hadoop-unjar\\d+/?") || !new File(path).exists());
    return found;
  }

  private List<Map<String, ?>> splits() throws IOException, ReflectiveOperationException {
    var staging = new Path(folder.toURI());
    byte[] written = Files.readAllBytes(new File(folder, "job.split").toPath());
    var splits = new Splits(conf);
    var found = new ArrayList<Map<String, ?>>();
    for (var one :
        SplitMetaInfoReader.readSplitMetaInfo(id, staging.getFileSystem(conf), conf, staging)) {
      int start = (int) one.getStartOffset();
      var in =
          new DataInputStream(new ByteArrayInputStream(written, start, written.length - start));
      found.add(splits.described(splits.read(in), path -> local(path, "its input")));
    }
    return found;
  }
}
