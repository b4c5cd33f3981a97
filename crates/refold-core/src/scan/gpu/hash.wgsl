// BLAKE3 and the tail of one chunk in each workgroup.
//
// An invocation hashes a leaf of 1 KiB, which BLAKE3 calls a chunk. The leaves' blocks come through
// workgroup memory, so that neighbouring invocations load neighbouring words.

const HASHERS = 64u;
const LEAF = 1024u;
const BLOCK = 64u;

// BLAKE3's flags.
const LEAF_START = 1u;
const LEAF_END = 2u;
const PARENT = 4u;
const ROOT = 8u;

alias Value = array<vec4<u32>, 2>;
alias Rows = array<vec4<u32>, 4>;

const IV = Value(
    vec4(0x6A09E667, 0xBB67AE85, 0x3C6EF372, 0xA54FF53A),
    vec4(0x510E527F, 0x9B05688C, 0x1F83D9AB, 0x5BE0CD19),
);

// A gap follows each block, so that invocations read from different banks.
var<workgroup> blocks: array<array<u32, 17>, HASHERS>;
var<workgroup> values: array<Value, LONGEST / LEAF>;
var<workgroup> bounds: vec2<u32>;
var<workgroup> lines_end: atomic<u32>;

@compute @workgroup_size(HASHERS)
fn hash(@builtin(local_invocation_index) lane: u32, @builtin(workgroup_id) group: vec3<u32>) {
    let index = group.x;
    if lane == 0 {
        bounds = vec2(found.chunks[index].start, found.chunks[index].len) * u32(index < found.count);
        atomicStore(&lines_end, bounds.x);
    }
    let chunk = workgroupUniformLoad(&bounds);
    let start = chunk.x;
    let len = chunk.y;
    if len == 0 {
        return;
    }
    find_last_line_end(lane, start, start + len);

    let leaves = (len + LEAF - 1) / LEAF;
    for (var first = 0u; first < leaves; first += HASHERS) {
        let leaf = first + lane;
        var value = IV;
        for (var within = 0u; within < min(LEAF, len - first * LEAF); within += BLOCK) {
            for (var i = lane; i < 16 * HASHERS; i += HASHERS) {
                let offset = (first + i / 16) * LEAF + within + 4 * (i % 16);
                blocks[i / 16][i % 16] = word_at(start + offset, start + len);
            }
            workgroupBarrier();
            if leaf * LEAF + within < len {
                let left = len - leaf * LEAF - within;
                let ends = left <= BLOCK || within + BLOCK == LEAF;
                let flags = (LEAF_START * u32(within == 0)) | (LEAF_END * u32(ends))
                    | (ROOT * u32(ends && leaves == 1));
                value = compress(value, block_of(lane), vec4(leaf, 0, min(left, BLOCK), flags));
            }
            workgroupBarrier();
        }
        if leaf < leaves {
            values[leaf] = value;
        }
    }

    // Joining neighbours level by level, with an odd one left as it is, gives BLAKE3's tree.
    for (var apart = 1u; apart < leaves; apart *= 2) {
        workgroupBarrier();
        let flags = PARENT | (ROOT * u32(2 * apart >= leaves));
        for (var i = 2 * apart * lane; i + apart < leaves; i += 2 * apart * HASHERS) {
            let pair = Rows(values[i][0], values[i][1], values[i + apart][0], values[i + apart][1]);
            values[i] = compress(IV, pair, vec4(0, 0, BLOCK, flags));
        }
    }
    workgroupBarrier();
    if lane < 8 {
        found.chunks[index].digest[lane] = values[0][lane / 4][lane % 4];
    }
    if lane == 0 {
        found.chunks[index].tail = start + len - atomicLoad(&lines_end);
    }
}

// From the end backwards, where a chunk of text has one at once. One before `start` changes nothing.
fn find_last_line_end(lane: u32, start: u32, end: u32) {
    let last = (end - 1) / 32;
    for (var back = lane; back <= last - start / 32; back += HASHERS) {
        let past_the_end = select(0, 31 - (end - 1) % 32, back == 0);
        let bits = marks[last - back][LINE_ENDS].bits & (~0u >> past_the_end);
        if bits != 0 {
            atomicMax(&lines_end, 32 * (last - back) + firstLeadingBit(bits) + 1);
            return;
        }
    }
}

// With zeros from `end` on.
fn word_at(at: u32, end: u32) -> u32 {
    if at >= end {
        return 0;
    }
    let word = straddling(input.words[at / 4], input.words[at / 4 + 1], at % 4);
    return extractBits(word, 0, 8 * min(end - at, 4));
}

fn block_of(lane: u32) -> Rows {
    var block: Rows;
    for (var i = 0u; i < 4; i++) {
        let words = &blocks[lane];
        block[i] = vec4(words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]);
    }
    return block;
}

// `last_row` is the counter's two words, the block's length and the flags.
fn compress(value: Value, block: Rows, last_row: vec4<u32>) -> Value {
    var s = Rows(value[0], value[1], IV[0], last_row);
    var m = block;
    for (var round = 0; round < 7; round++) {
        s = mixed(s, vec4(m[0].xz, m[1].xz), vec4(m[0].yw, m[1].yw));
        // Turned so, the diagonals are columns.
        s = Rows(s[0], s[1].yzwx, s[2].zwxy, s[3].wxyz);
        s = mixed(s, vec4(m[2].xz, m[3].xz), vec4(m[2].yw, m[3].yw));
        s = Rows(s[0], s[1].wxyz, s[2].zwxy, s[3].yzwx);
        m = Rows(
            vec4(m[0].z, m[1].z, m[0].w, m[2].z),
            vec4(m[1].w, m[0].x, m[1].x, m[3].y),
            vec4(m[0].y, m[2].w, m[3].x, m[1].y),
            vec4(m[2].y, m[3].z, m[3].w, m[2].x),
        );
    }
    return Value(s[0] ^ s[2], s[1] ^ s[3]);
}

// BLAKE3's G, on all four columns.
fn mixed(rows: Rows, x: vec4<u32>, y: vec4<u32>) -> Rows {
    var s = rows;
    s[0] += s[1] + x;
    s[3] = rotated(s[3] ^ s[0], 16);
    s[2] += s[3];
    s[1] = rotated(s[1] ^ s[2], 12);
    s[0] += s[1] + y;
    s[3] = rotated(s[3] ^ s[0], 8);
    s[2] += s[3];
    s[1] = rotated(s[1] ^ s[2], 7);
    return s;
}

fn rotated(words: vec4<u32>, right: u32) -> vec4<u32> {
    return (words >> vec4(right)) | (words << vec4(32 - right));
}
