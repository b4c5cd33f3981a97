package refold;

import java.io.IOException;
import java.io.RandomAccessFile;
import java.util.List;
import org.apache.hadoop.io.RawComparator;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.io.WritableUtils;

/** The records of some sections of runs. Those with equal keys keep the order of their sections. */
final class Merged extends Records {
  /** All sections share so many bytes of buffers, and each has at least a page. */
  private static final int BUFFERS = 32 << 20;

  private final RawComparator<?> comparator;

  /** Whether keys go by their bytes after a length, so that their first eight mostly decide. */
  private final boolean isText;

  private final Section[] sections;

  /** A loser tree. Each node has the section that lost there, and node 0 has the winner. */
  private final int[] tree;

  private boolean hasBegun;

  /** Each section is given as its file, its offset and its size. */
  Merged(List<? extends List<?>> given, RawComparator<?> comparator) throws IOException {
    this.comparator = comparator;
    isText = comparator.getClass() == Text.Comparator.class;
    sections = new Section[given.size()];
    tree = new int[sections.length];
    int share = Math.max(4096, Math.min(1 << 18, BUFFERS / Math.max(1, sections.length)));
    for (int at = 0; at < sections.length; at++) {
      List<?> one = given.get(at);
      sections[at] = new Section((String) one.get(0), (Long) one.get(1), (Long) one.get(2), share);
      advance(sections[at]);
    }
    if (sections.length > 0) {
      tree[0] = winnerAt(1);
    }
  }

  @Override
  boolean isEmpty() {
    return sections.length == 0 || sections[tree[0]].hasEnded;
  }

  private int winnerAt(int node) {
    if (node >= sections.length) {
      return node - sections.length;
    }
    int left = winnerAt(2 * node);
    int right = winnerAt(2 * node + 1);
    tree[node] = isBefore(left, right) ? right : left;
    return left + right - tree[node];
  }

  @Override
  public boolean next() throws IOException {
    if (sections.length == 0) {
      return false;
    }
    int winner = tree[0];
    if (hasBegun) {
      advance(sections[winner]);
      for (int node = (winner + sections.length) / 2; node > 0; node /= 2) {
        int other = tree[node];
        if (isBefore(other, winner)) {
          tree[node] = winner;
          winner = other;
        }
      }
      tree[0] = winner;
    }
    hasBegun = true;
    Section top = sections[winner];
    data = top.data;
    keyStart = top.keyStart;
    keyLength = top.keyLength;
    valueStart = top.valueStart;
    valueLength = top.valueLength;
    return !top.hasEnded;
  }

  private void advance(Section section) throws IOException {
    section.hasEnded = !section.next();
    long prefix = section.hasEnded ? -1 : 0;
    if (isText && !section.hasEnded) {
      int start = section.keyStart + WritableUtils.decodeVIntSize(section.data[section.keyStart]);
      for (int at = start; at < start + Long.BYTES; at++) {
        prefix = prefix << 8 | (at < section.valueStart ? section.data[at] & 0xff : 0);
      }
    }
    section.prefix = prefix + Long.MIN_VALUE;
  }

  private boolean isBefore(int first, int second) {
    Section one = sections[first];
    Section other = sections[second];
    if (one.prefix != other.prefix) {
      return one.prefix < other.prefix;
    } else if (one.hasEnded || other.hasEnded) {
      return other.hasEnded;
    }
    int order =
        comparator.compare(
            one.data, one.keyStart, one.keyLength, other.data, other.keyStart, other.keyLength);
    return order < 0 || order == 0 && first < second;
  }

  /** One section. It holds no file open, so there may be any number. */
  private static final class Section extends Records {
    boolean hasEnded;

    /** Records whose prefixes differ are in the order of those. */
    long prefix;

    private final String path;
    private long offset;
    private long left;

    /** The bytes of {@code data} that have been read and not yet taken. */
    private int start;

    private int end;

    Section(String path, long offset, long size, int buffer) {
      this.path = path;
      this.offset = offset;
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

    @Override
    boolean isEmpty() {
      return left == 0;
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

    /** Reads until the buffer holds so many bytes, or all that is left. */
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
