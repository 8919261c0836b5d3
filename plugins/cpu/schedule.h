// From a plan to work for the threads. Each kernel turns its launch into jobs, which run one after
// the other; a job is a number of tasks, which run in any order on any thread. How a job is cut
// depends only on the launch and the number of threads, so results repeat.
#ifndef CPU_SCHEDULE_H
#define CPU_SCHEDULE_H

#include "device.h"

#include <setjmp.h>

typedef struct task {
    int64_t index, count; // among the job's tasks
    char *scratch;        // this thread's own, aligned to a cache line
    bool resumed;         // the scratch is as this job's last task on this thread left it
    nn_queue *queue;
    const nn_launch *launch;
    const nn_run *run;
} task;

typedef void task_function(const void *state, const task *task);

// What a kernel plans with. Costs are rough counts of one core's cycles.
typedef struct builder {
    nn_queue *queue;
    const nn_launch *launch;
    int64_t threads;
    int64_t workspace; // bytes reserved so far of the memory that the launch's tasks share
    nn_prepared *prepared;
    int32_t launch_number;
    bool is_trial;       // only the workspace and the number of tasks are wanted
    void *transforms[2]; // by width: the tables that the plan's Fourier transforms share
    bool is_unfit;       // for a reason that the kernel does not look at itself
    jmp_buf no_memory;
} builder;

// Zeroed memory that lives as long as the plan. If there is none, planning ends here.
void *plan_memory(builder *builder, int64_t bytes);

void add_job(builder *builder, task_function *function, const void *state, int64_t tasks,
             double cost, int64_t scratch_bytes);

// Into how many tasks work of this cost is best cut: at least 1 and at most `most`.
int64_t count_tasks(const builder *builder, double cost, int64_t most);

// Sets aside `bytes` of a scratch area or workspace of size *total, and returns their offset.
int64_t reserve(int64_t *total, int64_t bytes);

void record_fault(const task *task, int64_t index, int64_t bound);

nn_status prepare_plan(nn_queue *queue, const nn_plan *plan, nn_prepared **result);
nn_status run_plan(nn_queue *queue, nn_prepared *prepared, const nn_run *run);
void discard_plan(nn_queue *queue, nn_prepared *prepared);
int64_t count_prepared_bytes(nn_queue *queue, const nn_prepared *prepared);

// Plans the launch, only to learn how much workspace it reserves.
int64_t measure_workspace(nn_queue *queue, const nn_launch *launch);

// How many partial sums of each column the launch wants to leave, or 0.
int64_t count_sums(nn_queue *queue, const nn_launch *launch);

#endif
