// The host's side of warpgroups.cl.
#include "dialect_sources.h"
#include "hopper/hopper.h"

#define UNIT_REGISTERS 65536
#define REGISTER_GRAIN 8
#define SPEEDUP 32 // of these units, over the arithmetic by which a part's duration is guessed

void hopper_use_teams(gpu_builder *builder, int32_t loader_registers, int32_t shared_bytes)
{
    int32_t threads = (HOPPER_WORKERS + 1) * HOPPER_TEAM_THREADS;
    int32_t at_start = UNIT_REGISTERS / threads / REGISTER_GRAIN * REGISTER_GRAIN;
    int32_t spare =
        (at_start - loader_registers) / HOPPER_WORKERS / REGISTER_GRAIN * REGISTER_GRAIN;
    gpu_set_threads(builder, threads);
    gpu_take_whole_unit(builder);
    gpu_constant(builder, "WORKERS", HOPPER_WORKERS);
    gpu_constant(builder, "LOADER_REGISTERS", loader_registers);
    gpu_constant(builder, "WORKER_REGISTERS", at_start + spare);
    gpu_constant(builder, "SHARED_BYTES", shared_bytes);
    gpu_paste(builder, gpu_warpgroups_source);
}

// The instruction names each of its registers, so its text is made here.
void hopper_define_multiply(gpu_builder *builder, const char *name, hopper_multiply kind)
{
    int32_t sums = kind.columns / 2;
    const char *dtype = gpu_dtype_name(kind.dtype);
    gpu_print(builder,
              "void $%s(float *sums, %sleft, ulong right, bool adds)\n{\n"
              "    __asm__ volatile(HOPPER(\"{ .reg .pred p; setp.ne.u32 p, %%%d, 0; "
              "wgmma.mma_async.sync.aligned.m64n%dk16.f32.%s.%s {",
              name, kind.left_held ? "const uint *" : "ulong ", sums, kind.columns, dtype, dtype);
    for (int32_t i = 0; i < sums; i++)
        gpu_print(builder, "%s%%%d", i ? "," : "", i);
    if (kind.left_held)
        gpu_print(builder, "}, {%%%d,%%%d,%%%d,%%%d}, %%%d, p, 1, 1", sums + 2, sums + 3, sums + 4,
                  sums + 5, sums + 1);
    else
        gpu_print(builder, "}, %%%d, %%%d, p, 1, 1, %d", sums + 2, sums + 1, !kind.left_along);
    gpu_print(builder, ", %d; }\")\n        :", !kind.right_along);
    for (int32_t i = 0; i < sums; i++)
        gpu_print(builder, "%s\"+f\"(sums[%d])", i ? "," : " ", i);
    gpu_print(builder, "\n        : \"r\"(uint(adds)), \"l\"(right), %s);\n}\n",
              kind.left_held ? "\"r\"(left[0]), \"r\"(left[1]), \"r\"(left[2]), \"r\"(left[3])"
                             : "\"l\"(left)");
}

void hopper_finish(gpu_builder *builder, const char *name, int64_t groups, double operations)
{
    gpu_finish_part(builder, name, groups, operations / SPEEDUP);
}
