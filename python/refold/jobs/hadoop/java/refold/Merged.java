package refold;

import java.io.IOException;
import java.io.RandomAccessFile;
import java.util.List;
import org.apache.hadoop.io.RawComparator;

/** The records of some sections of runs. Those with equal keys keep the order of their sections. */
final class Merged extends Records {
  /** All sections share so many bytes of buffers, and each has at least a page. */
  private static final int BUFFERS = 32 << 20;

  private final RawComparator<?> comparator;
  /** A heap. Its top has the present record. */
  private final Section[] heap;
  private int size;
  private boolean hasBegun;

  /** Each section is given as its file, its offset and its size. */
  Merged(List<? extends List<?>> sections, RawComparator<?> comparator) throws IOException {
    this.comparator = comparator;
    heap = new Section[sections.size()];
    int share = Math.max(4096, Math.min(1 << 18, BUFFERS / Math.max(1, heap.length)));
    for (List<?> given : sections) {
      var section = new Section((String) given.get(0), (Long) given.get(1), (Long) given.get(2), size, share);
      if (section.next()) {
        heap[size++] = section;
      }
    }
    for (int at = size / 2 - 1; at >= 0; at--) {
      sink(at);
    }
  }

  @Override
  public boolean next() throws IOException {
    if (hasBegun && size > 0) {
      if (!heap[0].next()) {
        heap[0] = heap[--size];
      }
      sink(0);
    }
    hasBegun = true;
    if (size == 0) {
      return false;
    }
    Section top = heap[0];
    data = top.data;
    keyStart = top.keyStart;
    keyLength = top.keyLength;
    valueStart = top.valueStart;
    valueLength = top.valueLength;
    return true;
  }

  private void sink(int at) {
    Section sinking = heap[at];
    for (int child; (child = 2 * at + 1) < size; at = child) {
      if (child + 1 < size && isBefore(heap[child + 1], heap[child])) {
        child++;
      }
      if (!isBefore(heap[child], sinking)) {
        break;
      }
      heap[at] = heap[child];
    }
    heap[at] = sinking;
  }

  private boolean isBefore(Section one, Section other) {
    int order = comparator.compare(one.data, one.keyStart, one.keyLength, other.data, other.keyStart, other.keyLength);
    return order < 0 || order == 0 && one.number < other.number;
  }

  /** One section. It holds no file open, so there may be any number. */
  private static final class Section extends Records {
    final int number;
    private final String path;
    private long offset;
    private long left;
    /** The bytes of {@code data} that have been read and not yet taken. */
    private int start;
    private int end;

    Section(String path, long offset, long size, int number, int buffer) {
      this.path = path;
      this.offset = offset;
      this.number = number;
      left = size;
      data = new byte[(int) Math.min(size, buffer)];
    }

    @Override
    public boolean next() throws IOException {
      require(RunWriter.LONGEST_HEAD);
      if (start == end) {
        return false;
      }
      keyLength = takeLength();
      valueLength = takeLength();
      require(keyLength + valueLength);
      keyStart = start;
      valueStart = keyStart + keyLength;
      start = valueStart + valueLength;
      return true;
    }

    private int takeLength() {
      int length = 0;
      for (int shift = 0; ; shift += 7) {
        byte next = data[start++];
        length |= (next & 0x7f) << shift;
        if (next >= 0) {
          return length;
        }
      }
    }

    /** Or all that is left. */
    private void require(int size) throws IOException {
      if (end - start >= size || left == 0) {
        return;
      }
      byte[] room = size > data.length ? new byte[size] : data;
      System.arraycopy(data, start, room, 0, end -= start);
      data = room;
      start = 0;
      int more = (int) Math.min(left, data.length - end);
      try (var file = new RandomAccessFile(path, "r")) {
        file.seek(offset);
        file.readFully(data, end, more);
      }
      end += more;
      offset += more;
      left -= more;
    }
  }
}
