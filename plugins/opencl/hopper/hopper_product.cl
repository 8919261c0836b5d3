// A product (see product.kernel) on Hopper's matrix units; warpgroups.cl explains its words.
//
// There is one group on each compute unit, and it works through every $groups-th tile. Its first team
// loads the factors into a ring of $STAGES stages, 64 of the depth at a step, and runs ahead into
// the next tile. The other two multiply. Either each has half of a tile's rows, or, with $TURNS, they
// have whole tiles and take turns at the units, so that one's epilogue hides behind the other's
// products.
//
// A stage is blocks of 64 lines by 64 of the depth: a's, then b's. A block keeps the order that its
// factor has in the buffer, so its rows are lines if $ALONG_a, and else values of k.
//
// f32 is multiplied as $PLANES planes of bf16, as split.kernel describes. Many tiles need each part
// of b, so hopper_planes.cl has split it beforehand, and a stage has its blocks plane by plane. Each part of a
// is for one team, which splits it on the way to its registers.
#define SIDE 64
#define BLOCK_BYTES (SIDE * ROW_BYTES)
#define BLOCK_BYTES_A ($PLANES > 1 ? 2 * BLOCK_BYTES : BLOCK_BYTES)
#define BLOCKS_A ($LINES_a / SIDE)
#define BLOCKS_B ($LINES_b / SIDE)
#define FIRST_B (BLOCKS_A * BLOCK_BYTES_A)
#define PLANE_BYTES (BLOCKS_B * BLOCK_BYTES)
#define STAGE_BYTES (FIRST_B + $PLANES * PLANE_BYTES)
#define OWN_BLOCKS ($TURNS ? BLOCKS_A : BLOCKS_A / 2) // of a team's rows
#define BLOCK_SUMS ($LINES_b / 2)                     // that a thread has in each
#define SUMS (OWN_BLOCKS * BLOCK_SUMS)

// After the ring, each multiplying warp has a tray of 16 x 64 sums. Then come the signals.
#define TRAY_BYTES (16 * SIDE * 4)
#define TRAYS ($STAGES * STAGE_BYTES)
#define TURN_SIGNALS (TRAYS + 2 * TEAM_WARPS * TRAY_BYTES)
#define RING_SIGNALS (TURN_SIGNALS + 2 * SIGNAL_BYTES)

// A tile, and its range of the depth. Even an empty range takes one step, of zeros.
STRUCT($job) {
    $corner corner;
    int start;
    int end;
    int steps;
    int thin_steps; // before those
};

$job $job_of(int tile)
{
    $job job;
    job.corner = $corner_of(tile);
    job.start = job.corner.split * $split_depth;
    job.end = min(job.start + $split_depth, $depth_of(job.corner.batch));
    job.steps = max((job.end - job.start + SIDE - 1) >> 6, 1);
    job.thin_steps = job.corner.split == 0 ? ($THIN_DEPTH + SIDE - 1) >> 6 : 0;
    return job;
}

// Rows of 64 floats. A warp takes 8 neighbours from each of four rows at once: rows that follow each
// other, or else every second one. The swizzle puts those in different banks.
INLINE uint among_floats(int row, int column, bool following)
{
    return uint(4 * (row * SIDE + (column ^ ((following ? row : row >> 1) & 3) << 3)));
}

// ---- Loading ------------------------------------------------------------------------------------

// A thread copies the same vector of every few rows of a block. A vector has `run` elements.
#define ROW_OF(run) int(uint(MEMBER) / (SIDE / (run)))
#define COLUMN_OF(run) (int(uint(MEMBER) % (SIDE / (run))) * (run))
#define FOR_ROWS(run) UNROLL for (int row = 0; row < SIDE; row += TEAM_THREADS * (run) / SIDE)

void $load_a($job job, int first_k, uint stage)
{
    const int run = $PLANES > 1 ? 4 : 8;
    __global const char *a = (__global const char *)$raw_a_buffer + (long)$raw_a_offset * (16 / run);
    stage += $PLANES > 1 ? among_floats(ROW_OF(4), COLUMN_OF(4), $ALONG_a) : swizzle(ROW_OF(8), MEMBER & 7);
    UNROLL for (int block = 0; block < BLOCKS_A; block++) {
        FOR_ROWS(run) {
            int line = job.corner.row + block * SIDE + ($ALONG_a ? row + ROW_OF(run) : COLUMN_OF(run));
            int k = first_k + ($ALONG_a ? COLUMN_OF(run) : row + ROW_OF(run));
            int at = $locate_a(job.corner.batch, line, k);
            copy_vector(stage + uint((block * SIDE + row) * (BLOCK_BYTES_A / SIDE)), a + (long)at * (16 / run),
                        at == OUTSIDE || line >= $lines_a || k >= job.end);
        }
    }
}

void $load_b($job job, int first_k, uint stage)
{
    __global const ushort *b = (__global const ushort *)$raw_b_buffer + $raw_b_offset;
    stage += FIRST_B + swizzle(ROW_OF(8), MEMBER & 7);
    UNROLL for (int block = 0; block < BLOCKS_B; block++) {
        FOR_ROWS(8) {
            int line = job.corner.column + block * SIDE + ($ALONG_b ? row + ROW_OF(8) : COLUMN_OF(8));
            int k = first_k + ($ALONG_b ? COLUMN_OF(8) : row + ROW_OF(8));
#if $PLANES > 1
            int at = $locate_in_planes(job.corner.batch, line, k);
#else
            int at = $locate_b(job.corner.batch, line, k);
#endif
            UNROLL for (int plane = 0; plane < $PLANES; plane++)
                copy_vector(stage + uint(plane * PLANE_BYTES + block * BLOCK_BYTES + row * ROW_BYTES), b + at + plane * SIDE,
                            at == OUTSIDE || line >= $lines_b || k >= job.end);
        }
    }
}

ring $load_tile($job job, uint shared, ring at)
{
    NO_UNROLL for (int step = 0; step < job.steps; step++) {
        await_freed(at);
        $load_a(job, job.start + step * SIDE, shared + uint(at.stage * STAGE_BYTES));
        $load_b(job, job.start + step * SIDE, shared + uint(at.stage * STAGE_BYTES));
        raise_after_copies(filled(at));
        at = advance(at);
    }
    return at;
}

ulong $describe_b(uint stage, int plane, int k)
{
    return describe(stage + FIRST_B, BLOCK_BYTES) + ((plane * PLANE_BYTES + k * ($ALONG_b ? 2 : ROW_BYTES)) >> 4);
}

#section thin
// The steps of a thin product. The rows of its blocks are lines.
INLINE void load_thin_blocks(uint to, int blocks, __global const ushort *from, int first_line, int lines, int k, int depth)
{
    UNROLL for (int block = 0; block < blocks; block++) {
        FOR_ROWS(8) {
            int line = first_line + block * SIDE + row + ROW_OF(8);
            copy_vector(to + uint(block * BLOCK_BYTES + row * ROW_BYTES), from + line * depth + k, line >= lines || k >= depth);
        }
    }
}

ring $load_thin($job job, uint shared, ring at)
{
    NO_UNROLL for (int step = 0; step < job.thin_steps; step++) {
        uint stage = shared + uint(at.stage * STAGE_BYTES) + swizzle(ROW_OF(8), MEMBER & 7);
        int k = step * SIDE + COLUMN_OF(8);
        await_freed(at);
        load_thin_blocks(stage, BLOCKS_A, (__global const ushort *)$raw_c_buffer + $raw_c_offset,
                         job.corner.row, $lines_a, k, $THIN_DEPTH);
        load_thin_blocks(stage + FIRST_B, BLOCKS_B, (__global const ushort *)$raw_d_buffer + $raw_d_offset,
                         job.corner.column, $lines_b, k, $THIN_DEPTH);
        raise_after_copies(filled(at));
        at = advance(at);
    }
    return at;
}

ring $multiply_thin(float *sums, int steps, uint shared, int first_block, ring at)
{
    NO_UNROLL for (int step = 0; step < steps; step++) {
        uint stage = shared + uint(at.stage * STAGE_BYTES);
        ulong c = describe(stage + uint(first_block * BLOCK_BYTES), BLOCK_BYTES);
        ulong d = describe(stage + FIRST_B, BLOCK_BYTES);
        await_filled(at);
        show_to_units();
        NO_UNROLL for (int k = 0; k < min(SIDE, $THIN_DEPTH - step * SIDE); k += 16) {
            pin(sums, SUMS);
            begin_products();
            UNROLL for (int block = 0; block < OWN_BLOCKS; block++)
                $multiply_along(sums + block * BLOCK_SUMS, c + ((block * BLOCK_BYTES + k * 2) >> 4), d + (k * 2 >> 4), true);
            end_products();
            await_products(0);
            pin(sums, SUMS);
        }
        raise_for_warp(freed(at));
        at = advance(at);
    }
    return at;
}

#section halves
// Adds up a tile of 16-bit factors. A stage is freed while the next is multiplied, so the units never
// run dry. The other team's turn can start as soon as the last products are on their way.
ring $multiply_tile(float *sums, int steps, uint shared, int first_block, ring at, uint turn)
{
    uint last_freed = 0u;
    NO_UNROLL for (int step = 0; step < steps; step++) {
        uint stage = shared + uint(at.stage * STAGE_BYTES);
        ulong a = describe(stage + uint(first_block * BLOCK_BYTES), BLOCK_BYTES);
        await_filled(at);
        show_to_units();
        pin(sums, SUMS);
        begin_products();
        UNROLL for (int k = 0; k < SIDE; k += 16)
            UNROLL for (int block = 0; block < OWN_BLOCKS; block++)
                $multiply(sums + block * BLOCK_SUMS, a + ((block * BLOCK_BYTES + k * ($ALONG_a ? 2 : ROW_BYTES)) >> 4),
                          $describe_b(stage, 0, k), true);
        end_products();
        await_products(1);
        if (step > 0)
            raise_for_warp(last_freed);
        last_freed = freed(at);
        at = advance(at);
    }
    if ($TURNS)
        raise_for_warp(turn);
    await_products(0);
    raise_for_warp(last_freed);
    pin(sums, SUMS);
    return at;
}

#section floats
// Adds up a tile of f32 factors. A team has one block of a, and each thread 16 pairs of it in every
// plane. While one team splits, or adds, the other has the units.
STRUCT($left) { uint plane[$PLANES][16]; };

// Two neighbours along the depth.
float2 $pair_of_a(uint block, int line, int k)
{
    if ($ALONG_a)
        return AT(float2, block + among_floats(line, k, true));
    return (float2)(AT(float, block + among_floats(k, line, false)), AT(float, block + among_floats(k + 1, line, false)));
}

void $keep_parts($left *left, int i, split_parts parts)
{
    UNROLL for (int plane = 0; plane < $PLANES; plane++) {
        left->plane[plane][2 * i] = parts.plane[plane].x;
        left->plane[plane][2 * i + 1] = parts.plane[plane].y;
    }
}

void $split_a($left *left, uint block)
{
    vec4 fours[8];
    float largest = 0.0f;
    UNROLL for (int i = 0; i < 8; i++) {
        int line = (MEMBER >> 5) * 16 + (LANE >> 2);
        float2 upper = $pair_of_a(block, line, 8 * i + 2 * (LANE & 3));
        float2 lower = $pair_of_a(block, line + 8, 8 * i + 2 * (LANE & 3));
        fours[i] = vec4(upper.x, upper.y, lower.x, lower.y);
        largest = largest_size(largest, fours[i]);
    }
    if (in_any_lane(largest >= SPLIT_LIMIT)) {
        UNROLL for (int i = 0; i < 8; i++)
            $keep_parts(left, i, split_any(fours[i], $PLANES));
    } else {
        UNROLL for (int i = 0; i < 8; i++)
            $keep_parts(left, i, split_usual(fours[i], $PLANES));
    }
    UNROLL for (int plane = 0; plane < $PLANES; plane++)
        pin_words(left->plane[plane], 16);
}

// Starts the products of the planes whose numbers add up to `order`.
void $start_order(float *sums, const $left *left, uint stage, int order, bool adds)
{
    UNROLL for (int i = 0; i <= order; i++)
        UNROLL for (int k = 0; k < SIDE; k += 16)
            $multiply(sums, left->plane[i] + k / 4, $describe_b(stage, order - i, k), adds || i > 0 || k > 0);
    end_products();
}

ring $multiply_tile(float *sums, int steps, uint shared, int first_block, ring at, uint turn)
{
    NO_UNROLL for (int step = 0; step < steps; step++) {
        uint stage = shared + uint(at.stage * STAGE_BYTES);
        await_filled(at);
        show_to_units();
        $left left;
        $split_a(&left, stage + uint(first_block * BLOCK_BYTES_A));
#if $PLANES == 2
        pin(sums, SUMS);
        begin_products();
        $start_order(sums, &left, stage, 1, true);
        $start_order(sums, &left, stage, 0, true);
        await_products(0);
        raise_for_warp(freed(at));
        pin(sums, SUMS);
#else
        UNROLL for (int order = 2; order >= 0; order--) {
            float part[SUMS];
            begin_products();
            $start_order(part, &left, stage, order, false);
            await_products(0);
            pin(part, SUMS);
            if (order == 0)
                raise_for_warp(freed(at));
            float weight = (order > 0 ? 1.0f / SPLIT_SCALE : 1.0f) * (order > 1 ? 1.0f / SPLIT_SCALE : 1.0f);
            UNROLL for (int i = 0; i < SUMS; i++)
                sums[i] = fma(part[i], weight, sums[i]);
            pin(sums, SUMS);
        }
#endif
        at = advance(at);
    }
    return at;
}

#section run
// A warp passes its sums through its tray, and reads them back in row-major order, so that the
// epilogue's loads and stores coalesce. With vectors, a lane keeps to the same four columns.
#define TRAY_TURNS (16 * SIDE / $WIDTH / 32)

#define TURN_ROW(turn) int(uint(((turn) * 32 + LANE) * $WIDTH) / SIDE)
#define TURN_COLUMN(turn) (((turn) * 32 + LANE) * $WIDTH & (SIDE - 1))

// Left to itself, the compiler starts each of an epilogue's loads just before it needs that, and then
// waits out a full delay. So the epilogue is staged: a burst of them starts first,
// and a barrier holds them there. All lanes come here together, unless `count` is 1.
$sums $deliver_burst($sums totals, $corner corner, uint tray, int first, int count)
{
#if $IS_STAGED
    $staged results[$BURST];
    UNROLL for (int i = 0; i < count; i++) {
        results[i].fetching = true;
        $deliver(0, corner.batch, corner.row + TURN_ROW(first + i), corner.column + TURN_COLUMN(first + i), &results[i]);
    }
    if (count > 1)
        WARP_BARRIER;
#endif
    UNROLL for (int i = 0; i < count; i++) {
        int row = TURN_ROW(first + i);
        int column = TURN_COLUMN(first + i);
#if $IS_STAGED
        $RESULT result = &results[i];
        result->fetching = false;
        result->result = AT(vec4, tray + among_floats(row, column, true));
#else
        $RESULT result = AT($RESULT, tray + among_floats(row, column, true));
#endif
        totals = $add_sums(totals, $deliver(corner.split, corner.batch, corner.row + row, corner.column + column, result));
    }
    return totals;
}

$sums $deliver_tray($corner corner, uint tray)
{
    $sums totals = $no_sums(0);
    if (corner.row + 16 <= $lines_a && corner.column + SIDE <= $lines_b) {
        NO_UNROLL for (int turn = 0; turn < TRAY_TURNS; turn += $BURST)
            totals = $deliver_burst(totals, corner, tray, turn, $BURST);
    } else if (corner.row < $lines_a && corner.column < $lines_b) {
        NO_UNROLL for (int turn = 0; turn < TRAY_TURNS; turn++)
            if (corner.row + TURN_ROW(turn) < $lines_a && corner.column + TURN_COLUMN(turn) < $lines_b)
                totals = $deliver_burst(totals, corner, tray, turn, 1);
    }
    return totals;
}

#if $HAS_SUMS
// What the epilogue has yielded for a team's 64 x 64 results meets in its trays, as one partial sum.
void $store_totals($corner corner, $sums totals, uint tray, int worker)
{
    uint mine = tray + uint(LANE) * sizeof totals;
    AT($sums, mine) = totals;
    await_team(worker);
    if (MEMBER < 16 && corner.row < $lines_a && corner.column + 4 * LANE < $lines_b) {
        UNROLL for (uint other = 1; other < 2 * TEAM_WARPS; other++)
            totals = $add_sums(totals, AT($sums, mine + other / 2 * TRAY_BYTES + other % 2 * 16 * sizeof totals));
        $store_sums(corner.batch * (($lines_a + SIDE - 1) >> 6) + (corner.row >> 6), corner.column + 4 * LANE, totals);
    }
    await_team(worker);
}
#endif

// A loop, so that one copy of the epilogue serves all the sums. Given a loop over the pieces inside it,
// the compiler would index the sums by `piece`, and move them out of their registers for that.
void $write_back(const float *sums, $corner corner, uint tray, int worker)
{
    NO_UNROLL for (int piece = 0; piece < SUMS / 32; piece++) {
        UNROLL for (int i = 0; i < SUMS; i += 2) {
            uint to = tray + among_floats((LANE >> 2) + (i & 2) * 4, (i & 28) * 2 + (LANE & 3) * 2, true);
            if (i / 32 == piece)
                __asm__ volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(to), "f"(sums[i]), "f"(sums[i + 1]));
        }
        WARP_BARRIER;
        $corner own = corner;
        own.row += int(uint(piece) / (BLOCK_SUMS / 32)) * SIDE + (MEMBER >> 5) * 16;
        own.column += int(uint(piece) % (BLOCK_SUMS / 32)) * SIDE;
        $sums totals = $deliver_tray(own, tray);
        WARP_BARRIER;
#if $HAS_SUMS
        $store_totals(own, totals, tray, worker);
#endif
    }
}

void $work(int group, int worker, uint shared, ring at)
{
    uint tray = shared + uint(TRAYS + (worker * TEAM_WARPS + (MEMBER >> 5)) * TRAY_BYTES);
    uint my_turn = shared + uint(TURN_SIGNALS + worker * SIGNAL_BYTES);
    int first_block = $TURNS ? 0 : worker * OWN_BLOCKS;
    int done = 0;
    NO_UNROLL for (int tile = group; tile < $tiles; tile += $groups, done++) {
        $job job = $job_of(tile);
        if ($TURNS && (done & 1) != worker) {
            at = advance_by(at, job.thin_steps + job.steps);
            continue;
        }
        if ($TURNS)
            await_signal(my_turn, (done - 1) >> 1);
        float sums[SUMS];
        UNROLL for (int i = 0; i < SUMS; i++)
            sums[i] = 0.0f;
#if $THIN_DEPTH
        at = $multiply_thin(sums, job.thin_steps, shared, first_block, at);
#endif
        at = $multiply_tile(sums, job.steps, shared, first_block, at, my_turn ^ SIGNAL_BYTES);
        job.corner.row += first_block * SIDE;
        $write_back(sums, job.corner, tray, worker);
    }
}

void $run(int group)
{
    uint shared = claim_shared();
    ring at = create_ring(shared + RING_SIGNALS, $STAGES, $TURNS ? TEAM_WARPS : 2 * TEAM_WARPS);
    if (THREAD < 2)
        create_signal(shared + uint(TURN_SIGNALS + THREAD * SIGNAL_BYTES), TEAM_WARPS);
    BARRIER;
    int team = find_team();
    if (team == 0) {
        give_registers();
        NO_UNROLL for (int tile = group; tile < $tiles; tile += $groups) {
#if $THIN_DEPTH
            at = $load_thin($job_of(tile), shared, at);
#endif
            at = $load_tile($job_of(tile), shared, at);
        }
        await_copies();
    } else {
        take_registers();
        $work(group, team - 1, shared, at);
    }
}
