// What the kernels for NVIDIA's Hopper share. Its matrix units work for a team: four warps, or 128
// threads. One instruction (wgmma) multiplies [64, 16] by [16, up to 256] straight from shared
// memory, while the team goes on. Warp w holds rows 16 w to 16 w + 15 of the sums, and of those
// lane l has, for each j:
//
//   sums[4 j], sums[4 j + 1]       row l / 4,       columns 8 j + 2 (l % 4) and the next
//   sums[4 j + 2], sums[4 j + 3]   row l / 4 + 8,   the same columns
//
// A group is a team that loads and $WORKERS that multiply. They meet only at signals (mbarrier).
//
// Shared memory holds a matrix in blocks of rows that are 128 bytes long. Vector v of row r lies at
// place v ^ (r % 8) of its row, which spreads a column over all banks, and is what the units expect.

// The driver's compiler refuses these instructions. assembly.c lets them in afterwards, and takes
// the `exit` out, which saves the first build from optimising the kernel.
#define HOPPER(instructions) "/*hopper " instructions " */ exit; /*repop*/"

#define TEAM_THREADS 128
#define TEAM_WARPS 4
#define MEMBER (THREAD & (TEAM_THREADS - 1))
#define LANE (THREAD & 31)
#define ROW_BYTES 128
#define SIGNAL_BYTES 8

// Shared memory is reached by its 32-bit addresses.
#define AT(type, address) (*(__local type *)(size_t)(address))

// Declares the group's shared memory, which is more than OpenCL would give.
INLINE uint claim_shared(void)
{
    uint start;
    __asm__ volatile(HOPPER(".shared .align 1024 .b8 claimed[$SHARED_BYTES]; mov.u32 %0, claimed;") : "=r"(start));
    return start;
}

INLINE uint from_lane(uint word, int lane)
{
    uint other;
    __asm__ volatile("shfl.sync.idx.b32 %0, %1, %2, 31, -1;" : "=r"(other) : "r"(word), "r"(lane));
    return other;
}

INLINE bool in_any_lane(bool condition)
{
    uint found;
    __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.any.pred p, p, -1; selp.u32 %0, 1, 0, p; }"
                     : "=r"(found)
                     : "r"(uint(condition)));
    return found != 0u;
}

// A barrier for the team with that number among those that multiply.
INLINE void await_team(int worker) { __asm__ volatile("bar.sync %0, 128;" ::"r"(worker + 1) : "memory"); }

// From lane 0, so that the compiler knows that a branch on it keeps each warp together.
INLINE int find_team(void) { return int(from_lane(uint(THREAD) / TEAM_THREADS, 0)); }

// The loading team leaves some of its registers to the others.
INLINE void give_registers(void) { __asm__ volatile(HOPPER("setmaxnreg.dec.sync.aligned.u32 $LOADER_REGISTERS;")); }
INLINE void take_registers(void) { __asm__ volatile(HOPPER("setmaxnreg.inc.sync.aligned.u32 $WORKER_REGISTERS;")); }

INLINE uint swizzle(int row, int vector) { return uint(row * ROW_BYTES + ((vector ^ (row & 7)) << 4)); }

// ---- Signals ------------------------------------------------------------------------------------

// A signal fires each time that `count` threads have raised it.
INLINE void create_signal(uint signal, int count)
{
    __asm__ volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(signal), "r"(count) : "memory");
}

INLINE void raise_signal(uint signal)
{
    __asm__ volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(signal) : "memory");
}

INLINE void raise_for_warp(uint signal)
{
    if (LANE == 0)
        raise_signal(signal);
}

// Waits for firing number `round`, from 0; -1 passes at once. Only its lowest bit counts, so a thread
// must neither wait further ahead than the next firing, nor sleep through two.
INLINE void await_signal(uint signal, int round)
{
    uint fired;
    do
        __asm__ volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                         : "=r"(fired)
                         : "r"(signal), "r"(round & 1)
                         : "memory");
    while (fired == 0u);
}

// Stages of shared memory go round between the teams. Each has two signals: that it is filled, and
// that it is free again. This is one team's place in that ring.
STRUCT(ring) {
    uint signals;
    int stages;
    int stage;
    int round;
};

INLINE uint filled(ring at) { return at.signals + uint(at.stage * 2 * SIGNAL_BYTES); }
INLINE uint freed(ring at) { return filled(at) + SIGNAL_BYTES; }
INLINE void await_filled(ring at) { await_signal(filled(at), at.round); }
INLINE void await_freed(ring at) { await_signal(freed(at), at.round - 1); }

INLINE ring advance(ring at)
{
    bool wraps = at.stage == at.stages - 1;
    at.stage = wraps ? 0 : at.stage + 1;
    at.round += wraps;
    return at;
}

INLINE ring advance_by(ring at, int count)
{
    at.round += int(uint(at.stage + count) / uint(at.stages));
    at.stage = int(uint(at.stage + count) % uint(at.stages));
    return at;
}

// All the loading team fills a stage, and `readers` warps free it. A BARRIER must follow.
INLINE ring create_ring(uint signals, int stages, int readers)
{
    ring at = {signals, stages, THREAD, 0};
    if (THREAD < stages) {
        create_signal(filled(at), TEAM_THREADS);
        create_signal(freed(at), readers);
    }
    at.stage = 0;
    return at;
}

// ---- Loading ------------------------------------------------------------------------------------

// Starts to copy 16 bytes to shared memory, past the registers; or zeros, and then reads nothing.
INLINE void copy_vector(uint to, __global const void *from, bool zeros)
{
    __asm__ volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p; }"
                     ::"r"(to), "l"(from), "r"(uint(zeros)));
}

// Raises the signal once the thread's copies so far have arrived, and does not wait for that.
INLINE void raise_after_copies(uint signal)
{
    __asm__ volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(signal) : "memory");
}

// Keeps the signal from firing until they have, for a thread that will raise it itself.
INLINE void hold_for_copies(uint signal)
{
    __asm__ volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(signal) : "memory");
}

INLINE void await_copies(void) { __asm__ volatile("cp.async.wait_all;" ::: "memory"); }

// The matrix units read shared memory by a path of their own, which sees earlier writes after this.
INLINE void show_to_units(void) { __asm__ volatile(HOPPER("fence.proxy.async.shared::cta;") ::: "memory"); }

// ---- Multiplying --------------------------------------------------------------------------------

// Describes 16 of a factor's depth to the units. Its depth runs along the rows, or else down them,
// and then each 64 of its lines are `block_bytes` after the last.
INLINE ulong describe(uint address, int block_bytes)
{
    uint low = address >> 4 | uint(block_bytes) << 12;
    uint high = 8 * ROW_BYTES >> 4 | 1u << 30;
    return as_ulong(uvec2(low, high));
}

// Multiplications stand between these two. Their registers are off limits until they are awaited.
INLINE void begin_products(void) { __asm__ volatile(HOPPER("wgmma.fence.sync.aligned;") ::: "memory"); }
INLINE void end_products(void) { __asm__ volatile(HOPPER("wgmma.commit_group.sync.aligned;") ::: "memory"); }

// Waits until only the latest `pending` of those batches are still running.
#define await_products(pending) __asm__ volatile(HOPPER("wgmma.wait_group.sync.aligned " #pending ";") ::: "memory")

// Keeps the compiler from moving the uses of these registers across a wait.
#define pin(numbers, count)                                                                        \
    UNROLL for (int pinned = 0; pinned < (count); pinned++)                                        \
        __asm__ volatile("" : "+f"((numbers)[pinned])::"memory")
#define pin_words(words, count)                                                                    \
    UNROLL for (int pinned = 0; pinned < (count); pinned++)                                        \
        __asm__ volatile("" : "+r"((words)[pinned])::"memory")

#define WARP_BARRIER __asm__ volatile("bar.warp.sync -1;" ::: "memory")
