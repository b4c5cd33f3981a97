// Chooses the cuts among the marks, by the rule of `Chunker::cut`, in one workgroup.
//
// Each invocation cuts a segment as if a chunk began at its first byte, and again whenever the one
// before it says that its chunks end elsewhere. Chains of cuts soon meet, so a few rounds settle
// them all. At worst one more segment is right in each round.

// By segment, where the next one's first chunk starts, and how many chunks start in this one.
var<workgroup> walks: array<vec2<u32>, SEGMENTS>;
var<workgroup> has_moved: atomic<u32>;

@compute @workgroup_size(SEGMENTS)
fn choose(@builtin(local_invocation_index) lane: u32) {
    let origin = select(found.end - input.step, 0, input.is_first != 0);
    storageBarrier();
    // Data with no candidates is cut at multiples of this, and so settles at once.
    let longest = input.max + input.near;
    var start = min(origin + lane * longest, input.len);
    let end = min(start + longest, input.len);
    var own = walk(start, end);
    loop {
        walks[lane] = own;
        if lane == 0 {
            atomicStore(&has_moved, 0);
        }
        workgroupBarrier();
        if lane > 0 && walks[lane - 1].x != start {
            start = walks[lane - 1].x;
            own = walk(start, end);
            atomicStore(&has_moved, 1);
        }
        if workgroupUniformLoad(&has_moved) == 0 {
            break;
        }
    }

    var before = 0u;
    var count = 0u;
    for (var i = 0u; i < SEGMENTS; i++) {
        before += select(0, walks[i].y, i < lane);
        count += walks[i].y;
    }
    for (var i = before; i < before + own.y; i++) {
        let cut = chunk_end(start);
        found.chunks[i].start = start;
        found.chunks[i].len = cut - start;
        start = cut;
        if i + 1 == count {
            found.end = cut;
        }
    }
    if lane == 0 {
        found.count = count;
    }
}

fn walk(start: u32, end: u32) -> vec2<u32> {
    var at = start;
    var count = 0u;
    while at < end {
        let cut = chunk_end(at);
        if cut == at {
            return vec2(input.len, count);
        }
        at = cut;
        count++;
    }
    return vec2(at, count);
}

// Gives `start` if the chunk goes on in the next buffer.
fn chunk_end(start: u32) -> u32 {
    let candidate = first_mark(CANDIDATES, start + input.min, min(start + input.max, input.len));
    let furthest = candidate + input.near;
    let searched = min(furthest, input.len);
    let line_end = first_mark(LINE_ENDS, candidate, searched);
    if line_end < searched {
        return line_end + 1;
    }
    return select(start, searched, furthest <= input.len || input.is_last != 0);
}

// Gives `end` if there is none before it.
fn first_mark(kind: u32, start: u32, end: u32) -> u32 {
    var at = start;
    while at < end {
        let here = marks[at / 32][kind];
        let bits = here.bits >> (at % 32);
        if bits != 0 {
            return min(at + firstTrailingBit(bits), end);
        }
        at = here.skip_to;
    }
    return end;
}
