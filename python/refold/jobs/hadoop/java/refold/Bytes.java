package refold;

import java.io.IOException;
import java.io.OutputStream;
import java.util.Arrays;
import org.apache.hadoop.io.serializer.SerializationFactory;
import org.apache.hadoop.io.serializer.Serializer;
import org.apache.hadoop.mapred.JobConf;

/**
 * The serialised form of one key or value at a time, which must be of the class that the job names.
 */
final class Bytes extends OutputStream {
  byte[] data = new byte[256];
  int length;
  private final Class<?> kind;
  private final String role;
  private final Serializer<Object> serializer;

  @SuppressWarnings("unchecked")
  Bytes(JobConf conf, Class<?> kind, String role) throws IOException {
    this.kind = kind;
    this.role = role;
    serializer = new SerializationFactory(conf).getSerializer((Class<Object>) kind);
    if (serializer == null) {
      throw new IOException("No serialization accepts " + kind.getName());
    }
    serializer.open(this);
  }

  void take(Object value) throws IOException {
    if (value.getClass() != kind) {
      String classes = "expected " + kind.getName() + ", received " + value.getClass().getName();
      throw new IOException("Type mismatch in " + role + " from map: " + classes);
    }
    length = 0;
    serializer.serialize(value);
  }

  @Override
  public void write(int one) {
    reserve(1);
    data[length++] = (byte) one;
  }

  @Override
  public void write(byte[] bytes, int start, int size) {
    reserve(size);
    System.arraycopy(bytes, start, data, length, size);
    length += size;
  }

  private void reserve(int size) {
    if (size > data.length - length) {
      data = Arrays.copyOf(data, Math.max(2 * data.length, Math.addExact(length, size)));
    }
  }
}
