package refold;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.Map;

/** The pipes to refold's Python process. {@code wire.py} is the other end, and has the format. */
final class Wire {
  private final DataInputStream in;
  private final DataOutputStream out;

  Wire(InputStream in, OutputStream out) {
    this.in = new DataInputStream(new BufferedInputStream(in));
    this.out = new DataOutputStream(new BufferedOutputStream(out));
  }

  /** A map that has been received. */
  static final class Message extends LinkedHashMap<String, Object> {
    private static final long serialVersionUID = 1;

    @SuppressWarnings("unchecked")
    <T> T at(String name) {
      return (T) get(name);
    }

    long number(String name) {
      return this.<Long>at(name);
    }

    boolean is(String name) {
      return Boolean.TRUE.equals(get(name));
    }
  }

  void send(Map<String, ?> message) throws IOException {
    write(message);
    out.flush();
  }

  /** A line by which the other end tells where messages start. */
  void sendReady() throws IOException {
    out.writeBytes("\nrefold is ready\n");
    out.flush();
  }

  Message receive() throws IOException {
    return (Message) read();
  }

  private void write(Object value) throws IOException {
    if (value == null) {
      begin('N', 0);
    } else if (value instanceof Boolean) {
      begin('?', (Boolean) value ? 1 : 0);
    } else if (value instanceof Number) {
      begin('I', ((Number) value).longValue());
    } else if (value instanceof Collection) {
      begin('L', ((Collection<?>) value).size());
      for (Object item : (Collection<?>) value) {
        write(item);
      }
    } else if (value instanceof Map) {
      begin('M', ((Map<?, ?>) value).size());
      for (var entry : ((Map<?, ?>) value).entrySet()) {
        write(entry.getKey());
        write(entry.getValue());
      }
    } else {
      byte[] bytes = value instanceof byte[] ? (byte[]) value : ((String) value).getBytes(UTF_8);
      begin(value instanceof byte[] ? 'B' : 'S', bytes.length);
      out.write(bytes);
    }
  }

  private void begin(char tag, long number) throws IOException {
    out.writeByte(tag);
    out.writeLong(number);
  }

  private Object read() throws IOException {
    char tag = (char) in.readByte();
    long number = in.readLong();
    switch (tag) {
      case 'N':
        return null;
      case '?':
        return number != 0;
      case 'I':
        return number;
      case 'L':
        var list = new ArrayList<>();
        while (list.size() < number) {
          list.add(read());
        }
        return list;
      case 'M':
        var map = new Message();
        for (long left = number; left > 0; left--) {
          map.put((String) read(), read());
        }
        return map;
      default:
        byte[] bytes = in.readNBytes((int) number);
        return tag == 'B' ? bytes : new String(bytes, UTF_8);
    }
  }
}
