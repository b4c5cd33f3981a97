package refold;

import java.io.EOFException;
import java.io.FileDescriptor;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.mapred.JobConf;
import refold.Wire.Message;

/** A JVM that runs one task at a time, for as long as its standard input lasts. */
public final class Worker {
  private Readings side;

  private Worker() {}

  public static void main(String[] arguments) throws Exception {
    var wire =
        new Wire(new FileInputStream(FileDescriptor.in), new FileOutputStream(FileDescriptor.out));
    System.setOut(System.err);
    LocalFiles.isWorker = true;
    LocalFiles.install();
    // What is made once must not count as read by the first task.
    FileSystem.getLocal(new Configuration(false));
    new JobConf().size();
    var worker = new Worker();
    // The JVM itself may have printed before this.
    wire.sendReady();
    try {
      while (true) {
        wire.send(worker.reply(wire.receive()));
      }
    } catch (EOFException end) {
      System.exit(0);
    }
  }

  private Map<String, ?> reply(Message request) throws Exception {
    if (request.containsKey("settings")) {
      if (side != null) {
        side.loader.close();
      }
      side = new Readings(request.at("settings"), request.at("class_path"));
      if (request.<Message>at("settings").containsKey("pig.loads")) {
        Pig.use(side.loader);
      }
    }
    var reply = new HashMap<String, Object>();
    Place.beginTask(request.is("probed"));
    LocalFiles.standIns = request.at("outputs");
    // Pig keeps a task's state in its thread.
    var thread = new Thread(() -> perform(request, reply), "task");
    thread.setContextClassLoader(side.loader);
    thread.start();
    thread.join();
    reply.put("settings", List.copyOf(side.settingsRead));
    reply.put("entries", List.copyOf(side.entriesRead));
    reply.put("looks", List.copyOf(Place.looks));
    return reply;
  }

  private void perform(Message request, Map<String, Object> reply) {
    try {
      var task =
          new Task(
              side.conf(), !request.get("do").equals("reduce"), (int) request.number("number"));
      switch (request.<String>at("do")) {
        case "map":
          reply.put("sections", new Mapping(task, request).run());
          break;
        case "merge":
          mapNothing(request.at("before"));
          reply.put("sections", new Combining(task).merge(request.at("runs"), request.at("out")));
          break;
        case "reduce":
          Reducing.reduce(task, request.at("runs"));
          break;
        default:
          Plain.write(task.conf, request.at("files"));
      }
      reply.put("counters", Task.amounts(task.counters));
    } catch (Throwable error) {
      reply.put("failure", trace(error));
      for (Throwable cause = error; cause != null; cause = cause.getCause()) {
        if (cause instanceof Declined) {
          reply.put("declined", cause.getMessage());
        }
      }
    }
  }

  /** Runs the mapper on no input, since a combiner may use what that sets up. */
  private void mapNothing(Message request) {
    try {
      new Mapping(new Task(side.conf(), true, 0), request).run();
    } catch (Exception error) {
      // A mapper may need some input. It has been set up all the same.
      Place.isOpening = false;
    }
  }

  /** Without refold's own frames. */
  static String trace(Throwable error) {
    var text = new StringWriter();
    error.printStackTrace(new PrintWriter(text));
    return text.toString().replaceAll("\tat (refold\\.|java.base/java.lang.Thread).*\n", "").trim();
  }
}
