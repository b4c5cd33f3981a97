// Marks the candidates and the line ends of one tile, 32 positions to an invocation.
//
// Neighbouring invocations load neighbouring words into workgroup memory, and each then takes its
// own from there. Marks at or past `input.len` mean nothing.

const MARKERS = TILE / 32;
// With the window before the tile.
const TILE_WORDS = TILE / 4 + 8;

// A gap follows every eight words, so that invocations read from different banks.
var<workgroup> tile: array<u32, TILE_WORDS / 8 * 9>;
// For each kind of mark, a bit for each invocation that has one.
var<workgroup> occupied: array<array<atomic<u32>, MARKERS / 32>, 2>;

@compute @workgroup_size(MARKERS)
fn mark(@builtin(local_invocation_index) lane: u32, @builtin(workgroup_id) group: vec3<u32>) {
    if lane < MARKERS / 16 {
        atomicStore(&occupied[lane % 2][lane / 2], 0);
    }
    for (var i = lane; i < TILE_WORDS; i += MARKERS) {
        tile[i + i / 8] = input.words[max(group.x * (TILE / 4) + i, 8) - 8];
    }
    workgroupBarrier();

    // The eight words before its positions, and the eight at them.
    var words: array<u32, 16>;
    for (var i = 0u; i < 16; i++) {
        words[i] = tile[9 * lane + i + i / 8];
    }
    var bits = array(0u, 0u);
    for (var shift = 0u; shift < 4; shift++) {
        // The rolling hash of `candidates.rs`, over the positions that are four bytes apart.
        var sum = 0u;
        for (var i = 0u; i < 7; i++) {
            sum = (sum + straddling(words[i], words[i + 1], shift)) * M;
        }
        for (var i = 0u; i < 8; i++) {
            sum = (sum + straddling(words[i + 7], words[i + 8], shift)) * M;
            let byte = extractBits(words[i + 8], 8 * shift, 8);
            bits[CANDIDATES] |= u32(sum >= input.threshold) << (4 * i + shift);
            bits[LINE_ENDS] |= u32(byte == 10) << (4 * i + shift);
            sum -= straddling(words[i], words[i + 1], shift) * OLDEST;
        }
    }
    for (var kind = 0u; kind < 2; kind++) {
        if bits[kind] != 0 {
            atomicOr(&occupied[kind][lane / 32], 1u << (lane % 32));
        }
    }
    workgroupBarrier();

    for (var kind = 0u; kind < 2; kind++) {
        let skip_to = group.x * TILE + 32 * next_occupied(kind, lane);
        marks[group.x * MARKERS + lane][kind] = Marks(bits[kind], skip_to);
    }
}

fn next_occupied(kind: u32, lane: u32) -> u32 {
    var later = ~1u << (lane % 32);
    for (var i = lane / 32; i < MARKERS / 32; i++) {
        let bits = atomicLoad(&occupied[kind][i]) & later;
        if bits != 0 {
            return 32 * i + firstTrailingBit(bits);
        }
        later = ~0u;
    }
    return MARKERS;
}
