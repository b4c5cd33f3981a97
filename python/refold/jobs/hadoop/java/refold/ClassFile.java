package refold;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Set;

/** What a compiled class refers to, from its constant pool. A field is spelt "a/Owner.name". */
final class ClassFile {
  private static final int TEXT = 1, LONG = 5, DOUBLE = 6, FIELD = 9, METHOD = 10;

  /** By its tag, the size of a constant. */
  private static final int[] SIZES = {
    0, 0, 0, 4, 4, 8, 8, 2, 2, 4, 4, 4, 4, 0, 0, 3, 2, 4, 4, 2, 2
  };

  private static final byte PUT_STATIC = (byte) 0xb3;

  final Set<String> texts = new HashSet<>();

  /** The classes whose methods it calls. Its superclass is one. */
  final Set<String> callees = new HashSet<>();

  final Set<String> fields = new HashSet<>();

  /** The static ones that it may assign to. */
  final Set<String> assigned = new HashSet<>();

  /** It is empty if the loader has no such class. */
  ClassFile(String name, ClassLoader loader) throws IOException {
    try (var in = loader.getResourceAsStream(name.replace('.', '/') + ".class")) {
      if (in != null) {
        read(ByteBuffer.wrap(in.readAllBytes()));
      }
    }
  }

  private void read(ByteBuffer data) {
    var starts = new int[data.getChar(8)];
    var spelt = new String[starts.length];
    int at = 10;
    for (int number = 1; number < starts.length; number++) {
      int tag = data.get(starts[number] = at++);
      if (tag == TEXT) {
        texts.add(spelt[number] = new String(data.array(), at + 2, data.getChar(at), UTF_8));
      }
      at += tag == TEXT ? 2 + data.getChar(at) : SIZES[tag];
      number += tag == LONG || tag == DOUBLE ? 1 : 0;
    }
    var numbered = new HashMap<Character, String>();
    for (int number = 1; number < starts.length; number++) {
      int start = starts[number];
      if (start > 0 && data.get(start) == METHOD) {
        callees.add(spelt[data.getChar(starts[data.getChar(start + 1)] + 1)]);
      } else if (start > 0 && data.get(start) == FIELD) {
        String owner = spelt[data.getChar(starts[data.getChar(start + 1)] + 1)];
        String field = spelt[data.getChar(starts[data.getChar(start + 3)] + 1)];
        numbered.put((char) number, owner + "." + field);
      }
    }
    fields.addAll(numbered.values());
    for (; at + 2 < data.limit(); at++) {
      if (data.get(at) == PUT_STATIC && numbered.containsKey(data.getChar(at + 1))) {
        assigned.add(numbered.get(data.getChar(at + 1)));
      }
    }
  }
}
