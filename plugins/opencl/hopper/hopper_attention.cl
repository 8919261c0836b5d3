// Attention and its gradient on Hopper's matrix units. attention.kernel and attention_grad.kernel
// have the method, attention_scores.kernel the scores, and warpgroups.cl the words.
//
// There is one group on each compute unit, which works through jobs. In a job, each of its $WORKERS
// teams owns 64 rows of one head, and the loading team streams the other kind past them, $STEP at a
// time. Both kinds go round in rings, so the next job arrives while this one ends.
//
//                owned        streamed      scores                        sums
//   forward      q            k, v          s = q k'                      y += p v
//   queries      q, dy        k, v          s, and dp = dy v'             dq += ds k
//   keys         k, v         q, dy         the same, transposed          dk += ds' q, dv += p' dy
//
// The units leave the scores in the registers from which they take a left factor, so the weights
// never pass through shared memory. While one team computes its weights, another has the units.
#define OWN (64 * $WORKERS)
#define HELD ($STEP / 2) // of the scores, by a thread
#define SUMS ($PADDED / 2)
#define BLOCKS ($PADDED / 64)

// A tile of an operand is a block for each 64 of its columns.
#define OWN_TILE_BYTES (BLOCKS * OWN * ROW_BYTES)
#define STREAMED_TILE_BYTES (BLOCKS * $STEP * ROW_BYTES)
#define OWN_STAGE_BYTES (($BACKWARD + 1) * OWN_TILE_BYTES)
#define STREAMED ($OWN_STAGES * OWN_STAGE_BYTES)
#define TRAYS (STREAMED + $STAGES * 2 * STREAMED_TILE_BYTES)
#define TRAY_BYTES (16 * ROW_BYTES)
#define STATISTICS (TRAYS + $WORKERS * TEAM_WARPS * TRAY_BYTES)
#define STATISTICS_BYTES ($STEP * 12)
#define SIGNALS (STATISTICS + $STAGES * STATISTICS_BYTES)

// Score i of a thread lies in its first or second row, and in this column.
#define HALF_OF(i) ((i) >> 1 & 1)
#define COLUMN_OF(i) (((i) >> 2) * 8 + (LANE & 3) * 2 + ((i) & 1))
#define FIRST_ROW ((MEMBER >> 5) * 16 + (LANE >> 2))

// Exponents are kept as powers of two, which saves a multiplication for each score. A mask's -1e9
// would not survive that rounding.
#define LOG2_E 1.44269504f
#define UNIT ($MASKED ? 1.0f : LOG2_E)

INLINE float power_of_two(float x)
{
    float result;
    __asm__("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

// Here `factor` turns x into a score in UNITs, and `base` is one.
INLINE float weight_of(float x, float factor, float base)
{
    return power_of_two($MASKED ? (x - base) * LOG2_E : fma(x, factor, -base));
}

INLINE uint narrow_pair(float first, float second)
{
    uint both;
    __asm__("cvt.rn.$PAIR.f32 %0, %1, %2;" : "=r"(both) : "f"(second), "f"(first));
    return both;
}

// ---- Jobs ---------------------------------------------------------------------------------------

STRUCT($job) {
    int batch;
    int head;  // of the owned rows
    int first; // owned row
    int start; // streamed row
    int steps; // for each streamed head
};

STRUCT($rings) {
    ring own;
    ring streamed;
};

#define OWN_LENGTH ($OWNS_KEYS ? $keys : $queries)
#define STREAMED_LENGTH ($OWNS_KEYS ? $queries : $keys)
#define STREAMED_HEADS ($OWNS_KEYS ? $sharing : 1)

// The streamed rows that owned ones meet.
$range $seen_by(int batch, int row)
{
    return $OWNS_KEYS ? $queries_of(batch, row) : $keys_of(batch, row);
}

$range $seen_by_any(int batch, int first, int count)
{
    return $OWNS_KEYS ? $queries_of_any(batch, first, first + count) : $keys_of_any(batch, first, first + count);
}

$range $seen_by_all(int batch, int first, int count)
{
    return $OWNS_KEYS ? $queries_of_all(batch, first, first + count) : $keys_of_all(batch, first, first + count);
}

// Under a causal mask the longest jobs come first. They are dealt to the groups to and fro, which
// evens out their work.
int $job_number(int group, int round)
{
    return round * $groups + ((round & 1) != 0 ? $groups - 1 - group : group);
}

$job $job_of(int number)
{
    int tile = quotient(number, $by_all_heads);
    $job job;
    job.batch = quotient(number - tile * $all_heads, $by_own_heads);
    job.head = number - tile * $all_heads - job.batch * $own_heads;
    job.first = ($OWNS_KEYS ? tile : $last_tile - tile) * OWN;
    $range seen = $seen_by_any(job.batch, job.first, OWN);
    job.start = seen.first & -64;
    job.steps = seen.end > seen.first ? (seen.end - job.start + $STEP - 1) / $STEP : 0;
    return job;
}

// ---- Loading ------------------------------------------------------------------------------------

// Copies `count` rows, with zeros past their ends and past the last of them.
INLINE void copy_tile(uint tile, int count, __global const ushort *from, int stride, int rows, int depth)
{
    from += (MEMBER >> 3) * stride + (MEMBER & 7) * 8;
    tile += swizzle(MEMBER >> 3, MEMBER & 7);
    UNROLL for (int row = 0; row < count; row += 16, from += 16 * stride)
        UNROLL for (int block = 0; block < BLOCKS; block++)
            copy_vector(tile + uint((block * count + row) * ROW_BYTES), from + block * 64,
                        row + (MEMBER >> 3) >= rows || block * 64 + (MEMBER & 7) * 8 >= depth);
}

// Items 0 and 1 are owned, 2 and 3 are streamed, and 4 and 5 are results.
#each
#if <N> < 4
void $copy_<NAME>(uint tile, int batch, int head, int first)
{
    __global const ushort *from = (__global const ushort *)$<NAME>_buffer + ($<NAME>_offset + $locate_<NAME>(batch, first, head));
    copy_tile(tile, <N> < 2 ? OWN : $STEP, from, $stride_<NAME>, (<N> < 2 ? OWN_LENGTH : STREAMED_LENGTH) - first, $depth_<NAME>);
}
#else
void $put_<NAME>(int batch, int head, int row, int column, uvec4 vector)
{
    if (row < OWN_LENGTH && column < $depth_<NAME>)
        ELEMENT($<NAME>_buffer, uvec4, uint($<NAME>_offset + $locate_<NAME>(batch, row, head) + column) >> 3) = vector;
}
#endif
#end

// Two neighbouring queries have their logsumexps and deltas in one vector. The shares follow them all.
uint $statistics_of(uint shared, ring at, int query)
{
    return shared + uint(STATISTICS + at.stage * STATISTICS_BYTES + (query >> 1) * 16);
}

uint $share_of(uint shared, ring at, int query)
{
    return $statistics_of(shared, at, $STEP) + uint(4 * query);
}

void $load_step(uint shared, ring at, int batch, int head, int first)
{
    uint stage = shared + uint(STREAMED + at.stage * 2 * STREAMED_TILE_BYTES);
#if $OWNS_KEYS
    $statistics fetched = $fetch_statistics(batch, head, first + (MEMBER & ($STEP - 1)));
#endif
    await_freed(at);
    $copy_streamed(stage, batch, head, first);
    $copy_second_streamed(stage + STREAMED_TILE_BYTES, batch, head, first);
#if $OWNS_KEYS
    hold_for_copies(filled(at));
    fetched = $settle_statistics(fetched, first + MEMBER);
    if (MEMBER < $STEP) {
        AT(float, $statistics_of(shared, at, MEMBER) + uint(4 * (MEMBER & 1))) = fetched.logsumexp * UNIT;
        AT(float, $statistics_of(shared, at, MEMBER) + uint(4 * (MEMBER & 1) + 8)) = fetched.delta;
        if ($MASKED)
            AT(float, $share_of(shared, at, MEMBER)) = fetched.share;
    }
    raise_signal(filled(at));
#else
    raise_after_copies(filled(at));
#endif
}

$rings $load_job($job job, uint shared, $rings at)
{
    uint stage = shared + uint(at.own.stage * OWN_STAGE_BYTES);
    await_freed(at.own);
    $copy_own(stage, job.batch, job.head, job.first);
#if $BACKWARD
    $copy_second_own(stage + OWN_TILE_BYTES, job.batch, job.head, job.first);
#endif
    raise_after_copies(filled(at.own));
    at.own = advance(at.own);
    NO_UNROLL for (int i = 0; i < STREAMED_HEADS; i++) {
        int head = $OWNS_KEYS ? job.head * $sharing + i : quotient(job.head, $by_sharing);
        NO_UNROLL for (int step = 0; step < job.steps; step++) {
            $load_step(shared, at.streamed, job.batch, head, job.start + step * $STEP);
            at.streamed = advance(at.streamed);
        }
    }
    return at;
}

// ---- The two kinds of product -------------------------------------------------------------------

void $start_scores(float *scores, uint own, uint streamed, int depth)
{
    UNROLL for (int k = 0; k < depth; k += 16) {
        int within = (k & 63) * 2;
        $multiply_rows(scores, describe(own, 0) + (((k >> 6) * OWN * ROW_BYTES + within) >> 4),
                       describe(streamed, 0) + (((k >> 6) * $STEP * ROW_BYTES + within) >> 4), k > 0);
    }
    end_products();
}

void $start_weighted(float *sums, const uint *weights, uint streamed)
{
    UNROLL for (int k = 0; k < $STEP; k += 16)
        $multiply_weights(sums, weights + k / 4, describe(streamed, $STEP * ROW_BYTES) + (k * ROW_BYTES >> 4), true);
}

// ---- Weights ------------------------------------------------------------------------------------

// A team's tile of scores.
STRUCT($tile) {
    int batch;
    int head; // of the queries
    int first_row;
    int first_column;
    $range seen[2]; // by the thread's rows
};

// Score i, scaled and capped already, with its mask.
float $finish_score(const $tile *tile, int i, float capped)
{
    int row = tile->first_row + FIRST_ROW + 8 * HALF_OF(i);
    int column = tile->first_column + COLUMN_OF(i);
    float score = $masked(capped, tile->batch, tile->head, min($OWNS_KEYS ? column : row, $queries - 1),
                          min($OWNS_KEYS ? row : column, $keys - 1));
    return $covers(tile->seen[HALF_OF(i)], column, column + 1) ? score : -INFINITE;
}

// The lanes of a warp share the drawing of its random bits, and then each gathers those of its own
// scores: a word for each 64 columns.
#if !$DROPPED
#define DRAW_KEPT(tile)
#define KEPT(i, x) (x)
#else
#define DRAW_KEPT(tile)                                                                            \
    uint kept[HELD / 32];                                                                          \
    UNROLL for (int word = 0; word < HELD / 32; word++)                                            \
        kept[word] = $draw_kept(tile, tile->first_column + 64 * word)
#define KEPT(i, x) ((kept[(i) / 32] >> KEPT_BIT((i) & 31) & 1u) != 0u ? (x) * $kept_scale : 0.0f)
#if $OWNS_KEYS
#define KEPT_BIT(i) (((i) >> 2) + 8 * HALF_OF(i) + 16 * ((i) & 1))
uint $draw_kept(const $tile *tile, int first_column)
{
    uint drawn = 0u;
    NO_UNROLL for (int i = 0; i < 2; i++)
        drawn |= $kept_bits(tile->batch, tile->head, first_column + 2 * LANE + i, tile->first_row + (MEMBER >> 5) * 16, 16) << 16 * i;
    uint mine = 0u;
    UNROLL for (int j = 0; j < 8; j++)
        mine |= (from_lane(drawn, 4 * j + (LANE & 3)) >> (LANE >> 2) & 0x01010101u) << j;
    return mine;
}
#else
#define KEPT_BIT(i) (((i) >> 2 & 3) * 8 + ((i) >> 4) * 4 + ((i) & 3))
uint $draw_kept(const $tile *tile, int first_column)
{
    uint drawn = $kept_bits(tile->batch, tile->head, tile->first_row + FIRST_ROW + 8 * (LANE & 1), first_column + 16 * (LANE & 2), 32);
    uint mine = 0u;
    UNROLL for (int j = 0; j < 4; j++)
        mine |= (from_lane(drawn, (LANE & ~3) + j) >> 2 * (LANE & 3) & 0x03030303u) << 2 * j;
    return mine;
}
#endif
#endif

#section forward
// Four neighbouring lanes share a row. Each keeps its own part of the total until the end.
STRUCT($state) {
    float sums[SUMS];
    float maximum[2]; // in UNITs
    float total[2];
};

INLINE float of_neighbour(float x, int mask) { return bits_float(from_lane(float_bits(x), LANE ^ mask)); }

void $begin($state *state, $job job)
{
    UNROLL for (int i = 0; i < SUMS; i++)
        state->sums[i] = 0.0f;
    state->maximum[0] = state->maximum[1] = -FLT_MAX;
    state->total[0] = state->total[1] = 0.0f;
}

void $add_tile($state *state, const $tile *tile, bool plain, uint own, uint streamed, uint shared, ring at)
{
    float scores[HELD];
    begin_products();
    $start_scores(scores, own, streamed, $depth_own);
    DRAW_KEPT(tile);
    await_products(0);
    pin(scores, HELD);
    float factor = plain ? $scale * UNIT : UNIT;
    if (!plain)
        UNROLL for (int i = 0; i < HELD; i++)
            scores[i] = $finish_score(tile, i, $capped(scores[i]));

    float rescale[2];
    UNROLL for (int row = 0; row < 2; row++) {
        float even = scores[2 * row];
        float odd = scores[2 * row + 1];
        UNROLL for (int i = 4 + 2 * row; i < HELD; i += 4) {
            even = fmax(even, scores[i]);
            odd = fmax(odd, scores[i + 1]);
        }
        float most = fmax(even, odd);
        most = fmax(most, of_neighbour(most, 1));
        most = fmax(fmax(most, of_neighbour(most, 2)) * factor, state->maximum[row]);
        rescale[row] = weight_of(state->maximum[row], 1.0f, most);
        state->maximum[row] = most;
        state->total[row] *= rescale[row];
    }
    UNROLL for (int i = 0; i < SUMS; i++)
        state->sums[i] *= rescale[HALF_OF(i)];

    uint weights[HELD / 2];
    UNROLL for (int i = 0; i < HELD; i += 2) {
        float first = weight_of(scores[i], factor, state->maximum[HALF_OF(i)]);
        float second = weight_of(scores[i + 1], factor, state->maximum[HALF_OF(i)]);
        state->total[HALF_OF(i)] += first + second;
        weights[i / 2] = narrow_pair(KEPT(i, first), KEPT(i + 1, second));
    }
    pin(state->sums, SUMS);
    pin_words(weights, HELD / 2);
    begin_products();
    $start_weighted(state->sums, weights, streamed + STREAMED_TILE_BYTES);
    end_products();
    await_products(0);
    pin(state->sums, SUMS);
}

// Gives what each row's sums are multiplied by.
float2 $conclude($state *state, $job job)
{
    float inverses[2];
    UNROLL for (int row = 0; row < 2; row++) {
        float total = state->total[row] + of_neighbour(state->total[row], 1);
        total += of_neighbour(total, 2);
        inverses[row] = total == 0.0f ? $when_blind : native_recip(total);
        int query = job.first + FIRST_ROW + 8 * row;
        float logsumexp = state->maximum[row] * (1.0f / UNIT) + log(total);
        if ((LANE & 3) == 0 && query < $queries)
            $store_logsumexp((job.batch * $heads + job.head) * $queries + query, logsumexp);
    }
    return (float2)(inverses[0], inverses[1]);
}

#section backward
STRUCT($state) {
    float sums[SUMS]; // dq or dk
#if $OWNS_KEYS
    float second_sums[SUMS]; // dv
#else
    $statistics of_row[2];
#endif
};

void $begin($state *state, $job job)
{
    UNROLL for (int i = 0; i < SUMS; i++)
        state->sums[i] = 0.0f;
#if $OWNS_KEYS
    UNROLL for (int i = 0; i < SUMS; i++)
        state->second_sums[i] = 0.0f;
#else
    UNROLL for (int row = 0; row < 2; row++) {
        int query = job.first + FIRST_ROW + 8 * row;
        state->of_row[row] = $settle_statistics($fetch_statistics(job.batch, job.head, query), query);
        state->of_row[row].logsumexp *= UNIT;
    }
#endif
}

// Those of the query of score i.
$statistics $statistics_for(const $state *state, int i, uint shared, ring at)
{
#if $OWNS_KEYS
    vec4 both = AT(vec4, $statistics_of(shared, at, COLUMN_OF(i & ~1)));
    $statistics found = {(i & 1) != 0 ? both.y : both.x, (i & 1) != 0 ? both.w : both.z, 1.0f};
    if ($MASKED)
        found.share = AT(float, $share_of(shared, at, COLUMN_OF(i)));
    return found;
#else
    return state->of_row[HALF_OF(i)];
#endif
}

void $add_tile($state *state, const $tile *tile, bool plain, uint own, uint streamed, uint shared, ring at)
{
    float scores[HELD];
    float dp[HELD];
    begin_products();
    $start_scores(scores, own, streamed, $depth_own);
    $start_scores(dp, own + OWN_TILE_BYTES, streamed + STREAMED_TILE_BYTES, $depth_second_own);
    DRAW_KEPT(tile);
    await_products(1);
    pin(scores, HELD);
    float factor = plain ? $scale * UNIT : UNIT;
    float slopes[HELD];
    if (!plain) {
        UNROLL for (int i = 0; i < HELD; i++) {
            float capped = $capped(scores[i]);
            slopes[i] = $cap_slope(capped);
            scores[i] = $finish_score(tile, i, capped);
        }
    }
    UNROLL for (int i = 0; i < HELD; i++) {
        $statistics query = $statistics_for(state, i, shared, at);
        scores[i] = weight_of(scores[i], factor, query.logsumexp) * query.share;
    }

    await_products(0);
    pin(dp, HELD);
    uint p[HELD / 2];
    uint ds[HELD / 2];
    UNROLL for (int i = 0; i < HELD; i += 2) {
        UNROLL for (int j = i; j < i + 2; j++)
            dp[j] = scores[j] * (KEPT(j, dp[j]) - $statistics_for(state, j, shared, at).delta) * ($CAPPED ? slopes[j] : 1.0f);
        p[i / 2] = narrow_pair(KEPT(i, scores[i]), KEPT(i + 1, scores[i + 1]));
        ds[i / 2] = narrow_pair(dp[i], dp[i + 1]);
    }
    pin(state->sums, SUMS);
    pin_words(ds, HELD / 2);
#if $OWNS_KEYS
    pin(state->second_sums, SUMS);
    pin_words(p, HELD / 2);
    begin_products();
    $start_weighted(state->second_sums, p, streamed + STREAMED_TILE_BYTES);
#else
    begin_products();
#endif
    $start_weighted(state->sums, ds, streamed);
    end_products();
    await_products(0);
    pin(state->sums, SUMS);
#if $OWNS_KEYS
    pin(state->second_sums, SUMS);
#endif
}

float2 $conclude($state *state, $job job)
{
    return (float2)($scale, $scale);
}

#section run
// A warp's sums leave through its tray, 64 columns at a time, so that they go out as whole rows.
void $write_back(const float *sums, float2 factors, $job job, uint tray, bool second)
{
    UNROLL for (int block = 0; block < BLOCKS; block++) {
        UNROLL for (int i = 0; i < 32; i += 2) {
            float factor = HALF_OF(i) ? factors.y : factors.x;
            AT(uint, tray + swizzle((LANE >> 2) + 8 * HALF_OF(i), i >> 2) + uint(4 * (LANE & 3))) =
                narrow_pair(sums[32 * block + i] * factor, sums[32 * block + i + 1] * factor);
        }
        WARP_BARRIER;
        UNROLL for (int row = 0; row < 16; row += 4) {
            uvec4 vector = AT(uvec4, tray + swizzle(row + (LANE >> 3), LANE & 7));
            int own_row = job.first + (MEMBER >> 5) * 16 + row + (LANE >> 3);
#if $OWNS_KEYS
            if (second)
                $put_second_result(job.batch, job.head, own_row, 64 * block + 8 * (LANE & 7), vector);
#endif
            if (!second)
                $put_result(job.batch, job.head, own_row, 64 * block + 8 * (LANE & 7), vector);
        }
        WARP_BARRIER;
    }
}

// A team passes over the steps that none of its own rows can see.
$rings $work_on($job job, int worker, uint shared, $rings at)
{
    job.first += 64 * worker;
    $range any = $seen_by_any(job.batch, job.first, 64);
    $range all = $seen_by_all(job.batch, job.first, 64);
    $tile tile = {job.batch, job.head, job.first};
    UNROLL for (int row = 0; row < 2; row++)
        tile.seen[row] = $seen_by(job.batch, job.first + FIRST_ROW + 8 * row);
    $state state;
    $begin(&state, job);
    uint own = shared + uint(at.own.stage * OWN_STAGE_BYTES + 64 * worker * ROW_BYTES);
    await_filled(at.own);
    NO_UNROLL for (int i = 0; i < STREAMED_HEADS; i++) {
        tile.head = job.head * STREAMED_HEADS + i;
        NO_UNROLL for (int step = 0; step < job.steps; step++) {
            int first = tile.first_column = job.start + step * $STEP;
            await_filled(at.streamed);
            show_to_units();
            // The forward pass takes the products' maximum before it scales them.
            bool plain = $is_plain(all, first, first + $STEP) && $scale > 0.0f;
            if (job.first < OWN_LENGTH && first < any.end && first + $STEP > any.first)
                $add_tile(&state, &tile, plain, own, shared + uint(STREAMED + at.streamed.stage * 2 * STREAMED_TILE_BYTES), shared, at.streamed);
            raise_for_warp(freed(at.streamed));
            at.streamed = advance(at.streamed);
        }
    }
    raise_for_warp(freed(at.own));
    at.own = advance(at.own);

    uint tray = shared + uint(TRAYS + (worker * TEAM_WARPS + (MEMBER >> 5)) * TRAY_BYTES);
    $write_back(state.sums, $conclude(&state, job), job, tray, false);
#if $OWNS_KEYS
    $write_back(state.second_sums, (float2)(1.0f, 1.0f), job, tray, true);
#endif
    return at;
}

void $run(int group)
{
    uint shared = claim_shared();
    $rings at;
    at.own = create_ring(shared + SIGNALS, $OWN_STAGES, $WORKERS * TEAM_WARPS);
    at.streamed = create_ring(shared + SIGNALS + $OWN_STAGES * 2 * SIGNAL_BYTES, $STAGES, $WORKERS * TEAM_WARPS);
    BARRIER;
    int team = find_team();
    if (team == 0) {
        give_registers();
        NO_UNROLL for (int round = 0; $job_number(group, round) < $jobs; round++)
            at = $load_job($job_of($job_number(group, round)), shared, at);
        await_copies();
    } else {
        take_registers();
        NO_UNROLL for (int round = 0; $job_number(group, round) < $jobs; round++)
            at = $work_on($job_of($job_number(group, round)), team - 1, shared, at);
    }
}
