package refold;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedOutputStream;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.util.Arrays;
import java.util.Base64;
import java.util.List;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.SequenceFile;
import org.apache.hadoop.io.Writable;
import org.apache.hadoop.io.WritableUtils;
import org.apache.hadoop.io.compress.CompressionCodecFactory;
import org.apache.hadoop.mapred.JobConf;

/** Output files in a form that can be joined and compared: unpacked, and with records as lines. */
final class Plain {
  private Plain() {}

  /** Appends each pair's first file to its second. */
  static void write(JobConf conf, List<List<String>> files)
      throws IOException, NoSuchMethodException {
    for (List<String> pair : files) {
      var path = new Path("file", null, pair.get(0));
      try (var out = new BufferedOutputStream(new FileOutputStream(pair.get(1), true));
          var in = new FileInputStream(pair.get(0))) {
        if (Arrays.equals(in.readNBytes(4), new byte[] {'S', 'E', 'Q', 6})) {
          writeRecords(conf, path, out);
          continue;
        }
        in.getChannel().position(0);
        var codec =
            pair.get(0).matches(".*\\.\\w+")
                ? new CompressionCodecFactory(conf).getCodec(path)
                : null;
        (codec == null ? in : codec.createInputStream(in)).transferTo(out);
      }
    }
  }

  private static void writeRecords(JobConf conf, Path path, OutputStream out)
      throws IOException, NoSuchMethodException {
    try (var reader = new SequenceFile.Reader(conf, SequenceFile.Reader.file(path))) {
      for (Object key; (key = reader.next((Object) null)) != null; ) {
        out.write(
            (shown(key) + "\t" + shown(reader.getCurrentValue((Object) null)) + "\n")
                .getBytes(UTF_8));
      }
    }
  }

  private static String shown(Object value) throws NoSuchMethodException {
    if (value instanceof Writable
        && value.getClass().getMethod("toString").getDeclaringClass() == Object.class) {
      return Base64.getEncoder().encodeToString(WritableUtils.toByteArray((Writable) value));
    }
    return value.toString();
  }
}
