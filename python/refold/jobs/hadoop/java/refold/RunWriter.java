package refold;

import java.io.Closeable;
import java.io.FileOutputStream;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/**
 * Writes a <i>run</i>: one section for each partition, whose records are in the order of their
 * keys. A record is the lengths of its key and its value, in groups of seven bits, and then those
 * two.
 */
final class RunWriter implements Closeable {
  static final int LONGEST_HEAD = 10;

  /** The size of each so far. */
  final List<Long> sections = new ArrayList<>();

  private final FileOutputStream out;
  private final byte[] buffer = new byte[1 << 18];
  private int used;
  private long flushed;

  RunWriter(String path) throws IOException {
    out = new FileOutputStream(path);
  }

  void write(byte[] key, int keyStart, int keyLength, byte[] value, int valueStart, int valueLength)
      throws IOException {
    if (used + LONGEST_HEAD > buffer.length) {
      flush();
    }
    putLength(keyLength);
    putLength(valueLength);
    put(key, keyStart, keyLength);
    put(value, valueStart, valueLength);
  }

  void endSection() {
    sections.add(flushed + used);
    flushed = -used;
  }

  private void putLength(int length) {
    for (; length >= 0x80; length >>>= 7) {
      buffer[used++] = (byte) (length | 0x80);
    }
    buffer[used++] = (byte) length;
  }

  private void put(byte[] bytes, int start, int length) throws IOException {
    if (length <= buffer.length - used) {
      System.arraycopy(bytes, start, buffer, used, length);
      used += length;
    } else {
      flush();
      out.write(bytes, start, length);
      flushed += length;
    }
  }

  private void flush() throws IOException {
    out.write(buffer, 0, used);
    flushed += used;
    used = 0;
  }

  @Override
  public void close() throws IOException {
    try (out) {
      flush();
    }
  }
}
