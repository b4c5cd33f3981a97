package refold;

import java.io.IOException;
import org.apache.hadoop.io.DataInputBuffer;
import org.apache.hadoop.mapred.RawKeyValueIterator;
import org.apache.hadoop.util.Progress;

/** Serialised records in the order of their keys. After {@code next}, the fields show one. */
abstract class Records implements RawKeyValueIterator {
  byte[] data;
  int keyStart;
  int keyLength;
  int valueStart;
  int valueLength;
  private final DataInputBuffer key = new DataInputBuffer();
  private final DataInputBuffer value = new DataInputBuffer();

  /** Whether there are none. Ask before the first {@code next}. */
  abstract boolean isEmpty();

  @Override
  public DataInputBuffer getKey() {
    key.reset(data, keyStart, keyLength);
    return key;
  }

  @Override
  public DataInputBuffer getValue() {
    value.reset(data, valueStart, valueLength);
    return value;
  }

  @Override
  public void close() throws IOException {}

  @Override
  public Progress getProgress() {
    return new Progress();
  }
}
