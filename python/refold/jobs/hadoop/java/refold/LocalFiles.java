package refold;

import java.io.File;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.Arrays;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.LocalFileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.PathFilter;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;

/**
 * The file system of {@code file:} in refold's JVMs. It leads a job's output folders elsewhere, and
 * tells which those are by what a job asks as it is submitted.
 */
public final class LocalFiles extends LocalFileSystem {
  /** It marks a folder that refold has written, and may replace. */
  private static final String MANIFEST = ".refold";

  /** By an output folder, the folder that stands in for it. */
  static volatile Map<String, String> standIns = Map.of();

  /** The files that this JVM has made, and the outputs that its jobs have. */
  static final Set<String> made = ConcurrentHashMap.newKeySet();

  /** The outputs that this thread's job has checked, and then those with which it has its ID. */
  static final ThreadLocal<Set<String>> checked = ThreadLocal.withInitial(LinkedHashSet::new);

  static final ThreadLocal<Set<String>> submitted = new ThreadLocal<>();

  /** The patterns that this thread has matched since its last job. */
  static final ThreadLocal<Set<String>> globs = ThreadLocal.withInitial(LinkedHashSet::new);

  /** In a worker, it stops a job whose output would never be committed. */
  static volatile boolean isWorker;

  public LocalFiles() {
    super(new Raw());
    setWriteChecksum(false);
    setVerifyChecksum(!isWorker);
  }

  /** Registers it for the whole JVM. A setting would not reach Pig, which loads no defaults. */
  @SuppressWarnings("unchecked")
  static void install() throws IOException, ReflectiveOperationException {
    FileSystem.getFileSystemClass("file", null);
    Object known = Fields.named(FileSystem.class, "SERVICE_FILE_SYSTEMS").get(null);
    ((Map<String, Class<?>>) known).put("file", LocalFiles.class);
  }

  /** Null unless it is on this file system. */
  static String local(Path path, FileSystem system) {
    var uri = system.makeQualified(path).toUri();
    return uri.getScheme().equals("file") ? uri.getPath() : null;
  }

  @Override
  public boolean exists(Path path) throws IOException {
    return !isHidden(path) && super.exists(path);
  }

  @Override
  public FileStatus[] listStatus(Path folder) throws IOException {
    boolean isHidden = isHidden(folder);
    var all = Arrays.stream(super.listStatus(folder));
    var shown =
        all.filter(one -> !isHidden || made.contains(local(one.getPath(), this)))
            .toArray(FileStatus[]::new);
    if (isHidden && shown.length == 0) {
      throw new FileNotFoundException(folder.toString());
    }
    return shown;
  }

  /** After a failure Pig removes a job's outputs. It knows of none from an earlier run. */
  @Override
  public boolean delete(Path path, boolean isRecursive) throws IOException {
    return !(isEarlier(local(path, this)) && isWithin("cleanupOnFailure"))
        && super.delete(path, isRecursive);
  }

  /**
   * To Hadoop's check that a job's output is new, what an earlier run has written is not there. A
   * check of the user's own may have another aim.
   */
  private boolean isHidden(Path path) {
    var caller =
        StackWalker.getInstance()
            .walk(all -> all.filter(LocalFiles::isCaller).findFirst())
            .orElse(null);
    if (isWorker
        || caller == null
        || !caller.getMethodName().equals("checkOutputSpecs")
        || !caller.getClassName().startsWith("org.apache.hadoop.")) {
      return false;
    }
    if (isWithin("submitJobInternal")) {
      checked.get().add(local(path, this));
    }
    return isEarlier(local(path, this));
  }

  private static boolean isCaller(StackWalker.StackFrame frame) {
    String name = frame.getClassName();
    return !name.startsWith("refold.") && !name.startsWith("org.apache.hadoop.fs.");
  }

  /** Whether an earlier run has written that output. */
  private static boolean isEarlier(String output) {
    return !isWorker && !made.contains(output) && new File(output, MANIFEST).exists();
  }

  @Override
  public FileStatus[] globStatus(Path pattern, PathFilter filter) throws IOException {
    globs.get().add(local(pattern, this));
    return super.globStatus(pattern, filter);
  }

  static boolean isWithin(String method) {
    return StackWalker.getInstance()
        .walk(all -> all.anyMatch(f -> f.getMethodName().equals(method)));
  }

  /** The layer below checksums, where paths in an output are led to its stand-in. */
  private static final class Raw extends RawLocalFileSystem {
    @Override
    public File pathToFile(Path path) {
      File file = super.pathToFile(path);
      for (var standIn : standIns.entrySet()) {
        if ((file + "/").startsWith(standIn.getKey() + "/")) {
          return new File(standIn.getValue(), file.getPath().substring(standIn.getKey().length()));
        }
      }
      return file;
    }

    /** A driver that reads all of an output but _SUCCESS must not meet the manifest. */
    @Override
    public FileStatus[] listStatus(Path folder) throws IOException {
      return Arrays.stream(super.listStatus(folder))
          .filter(one -> !one.getPath().getName().equals(MANIFEST))
          .toArray(FileStatus[]::new);
    }

    @Override
    protected OutputStream createOutputStreamWithMode(Path path, boolean append, FsPermission mode)
        throws IOException {
      String file = pathToFile(path).getPath();
      if (!isWorker) {
        made.add(file);
      } else if (standIns.values().stream().noneMatch(file::startsWith)
          && List.of(file.split("/")).contains("_temporary")) {
        throw new Declined("it writes an output that it did not check as it was submitted");
      }
      return super.createOutputStreamWithMode(path, append, mode);
    }

    /** Without its native library, Hadoop would start a process for that. */
    @Override
    public void setPermission(Path path, FsPermission mode) throws IOException {
      String spelt = mode.getUserAction().SYMBOL + mode.getGroupAction().SYMBOL;
      var bits = PosixFilePermissions.fromString(spelt + mode.getOtherAction().SYMBOL);
      Files.setPosixFilePermissions(pathToFile(path).toPath(), bits);
    }
  }
}
