// What the planner's passes share. build.c runs them in order.
#ifndef PLAN_PLANNER_H
#define PLAN_PLANNER_H

#include "base/table.h"
#include "plan/plan.h"
#include "plan/program.h"

#include <setjmp.h>

// A node after lowering: one that the device can compute as it stands, and unlike any other.
typedef struct value {
    const op_def *op;
    tensor_type type;
    const tensor_type *results; // NULL unless there are several
    int32_t result_count;
    int32_t input_count;
    int32_t attribute_count;
    struct value **inputs;
    nn_number *attributes;
    const char *origin;
    bool weak;
    bool rough;
    int32_t expansion;    // the element-wise function that this is a step of, or 0
    int32_t kernel;       // of FORM_KERNEL
    scalar_source scalar; // of FORM_SCALAR
    buffer *memory;       // of FORM_DATA
    struct value *same;   // what stands for it: itself, unless it was decomposed

    // Who uses it.
    const void *group; // the one expression that does, or itself if `is_shared`; NULL if none
    int32_t use_count;
    int32_t partial_uses; // of those, by loops that read only the rows that trips have written
    const struct value **used_results; // if there are several: the values of those that are used
    struct value *patched; // NULL, or the variable into which this scatter writes; see patch.c
    bool is_shared;
    bool needs_memory;              // a kernel reads it, or a view of it
    bool needs_dense;               // row-major, for a kernel or as an output
    bool needs_dtype;               // in memory, where a narrower one might hold the same numbers
    const axis_order *wanted_order; // in memory, which spares its last user a copy; or NULL
    bool is_output;
    bool is_ranked; // the maximum or minimum of it, or of a view of it, is taken

    // Where its elements come from.
    program formula;
    const access *dense;     // a row-major copy, or NULL
    const struct task *work; // of FORM_KERNEL
} value;

typedef enum task_kind { TASK_MAP, TASK_REDUCE, TASK_KERNEL, TASK_HOST } task_kind;

// A task's programs. The tail is a map's whole work, and another kernel's epilogue. The sums that
// an epilogue yields to, and each operand, inputs first, are a program of one load or store.
enum { PART_BODY, PART_TAIL, PART_SUMS, PART_OPERANDS };

enum { MAX_ACCUMULATORS = 4 }; // of one reduction; each takes registers in its kernel

// A launch in the making.
typedef struct task {
    task_kind kind;
    int32_t kernel;
    int32_t input_count;
    int32_t part_count;
    int32_t attribute_count;
    program *parts;
    program first_output; // its plain store, if an epilogue stands in for that and need not
    nn_number *attributes;
    int32_t *attribute_scalars; // as in nn_launch
    const char *origin;
    fault_explanation *explain_fault;
    bool rough;
    bool can_fault;
    bool reads_fault;
    bool overwrites;          // stores on top of what earlier tasks stored
    const struct task *saver; // of a patch: keeps what that overwrites, and so comes first
    host_call *host;          // of TASK_HOST
    int32_t stage;
} task;

typedef LIST(task *) task_list;
typedef LIST(buffer *) buffer_list;

// A view that gets its slot and offset when its buffer is placed.
typedef struct view_binding {
    nn_view *view;
    const buffer *memory;
} view_binding;

struct planner {
    nn_context *nn;
    const outline *wanted;
    plan *made;
    nn_limits limits;
    int32_t map_kernel;
    int32_t reduce_kernel;
    jmp_buf failure; // where every error goes, so that the passes need not check
    region temporary;

    LIST(value *) values; // inputs first
    LIST(value *) bound;  // those of the nodes
    table by_node;        // a node's serial to its position in `bound`
    table by_content;     // a value's hash to itself
    node_list lowering;   // a stack of the nodes of each decomposition that is being lowered
    int32_t depth;        // of those decompositions
    int32_t expansion;    // numbers the innermost one of an element-wise function, or 0
    int32_t expansion_count;
    bool has_host_work;
    value **news; // for each target
    value **olds;
    LIST(storage *) constants;
    buffer_list constant_buffers;

    task_list tasks;
    task_list commits;
    int32_t first_commit;
    int64_t mark;
    LIST(scalar_source) scalars;
    buffer_list results;
    buffer_list temporaries;
    LIST(view_binding) bindings;
    LIST(int64_t) chunks;
};

// Gives up on the plan. The context has failed.
_Noreturn void abandon(planner *p);

// Zeroed memory that lasts as long as the region, or the planning.
static inline void *allocate_in(planner *p, region *memory, int64_t count, size_t item_bytes)
{
    void *block = region_allocate(memory, (size_t)count, item_bytes);
    if (!block)
        abandon(p);
    return block;
}

static inline void *scratch(planner *p, int64_t count, size_t item_bytes)
{
    return allocate_in(p, &p->temporary, count, item_bytes);
}

#define PUSH(p, list, item) (LIST_PUSH(&(p)->nn->memory, list, item) ? (void)0 : abandon(p))

buffer *buffer_create(planner *p, int64_t bytes);
// Makes a temporary one of the run's results, and returns its position among them.
int32_t add_result(planner *p, buffer *memory);
// Returns the scalar's position in a run.
int32_t add_run_scalar(planner *p, scalar_source source);

// lower.c: turns the outline's nodes into values.
void lower_graph(planner *p);

// simplify.c: a value that is already there and equals `draft`, or NULL. May rewrite the draft.
value *simplify(planner *p, value *draft);

// uses.c: finds out who uses each value.
void find_uses(planner *p);
// A row of the plugin's table, with zeros for the fields that it is too old to have.
nn_kernel kernel_row(const planner *p, int32_t kernel);
// The letter of op_def's `layouts` for one input.
char layout_of(const op_def *op, int32_t input);

// fuse.c: turns values into formulas and tasks.
void fuse_values(planner *p);
// Where a value is, if its formula is a plain load; else NULL.
const access *value_in_memory(const value *subject);
// Computes a value into memory, in the order of its largest load or else row-major. From then on
// its formula is a load.
const access *store_value(planner *p, value *subject, bool dense);
// Adds a map that stores a formula.
void store_formula(planner *p, const program *formula, const access *place, bool overwrites);

// kernels.c: values that are not element-wise. Each adds its tasks, and returns a formula.
program fuse_reduce(planner *p, value *subject);
program fuse_kernel(planner *p, value *subject);
program fuse_assemble(planner *p, value *subject);
program kernel_output(planner *p, const task *work, int32_t index);
bool device_takes(planner *p, const value *subject);

// host.c: values that the host computes. An operand that is not added has no memory, and the
// outputs are followed by the spares.
program fuse_host(planner *p, value *subject);
task *host_task(planner *p, const value *subject, int32_t spare_count);
void add_host_input(planner *p, task *work, int32_t index, value *input);
const access *add_host_output(planner *p, task *work, int32_t index, const tensor_type *type);
void place_lone_buffers(planner *p);
void cut_into_pieces(planner *p);

// loop.c: loops that are not unrolled. In a plan of the body, the first op copies some rows of an
// input, and a target that is the second is stored at the row that its input 1 gives.
extern const op_def op_read_window, op_write_window;
bool is_short_loop(const planner *p, const value *subject);
bool reads_only_written_rows(const value *user, int32_t input);
program fuse_loop(planner *p, value *subject);
int32_t store_window(planner *p, value *subject);

// merge.c: adds tasks, joining them with earlier ones where that saves a pass over memory.
task *task_create(planner *p, task_kind kind, int32_t operand_count);
void add_task(planner *p, task *added);
bool merge_tails(planner *p, task *host, const program *guest, bool forward);
// Makes a map the epilogue of a kernel with a stage, whose result for each row the map spreads out.
bool merge_into_rows(planner *p, task *host, const task *map);
// Gives a program the domain of another, so that they run alike through a buffer that both have.
bool align_with(planner *p, program *self, const program *other);
// Given a copy of all of one of a kernel's outputs, moves that output to where the copy would go.
bool redirect_output(planner *p, task *host, const program *copy);
// The position of the last task that writes what this program loads, or NN_NONE.
int32_t last_writer(const program *self);
// Whether the tail might load an element while another part of the launch stores it.
bool has_hazard(const task *self);
// Whether each is within the device's limits; a formula, with room for this many stores.
bool task_fits(planner *p, const task *subject);
bool formula_fits(planner *p, const program *formula, int32_t more_stores);

// commit.c: stores the targets.
void store_targets(planner *p);
// A map that stores `old` if the device has met a bad index, and else `fresh`.
task *guarded_store(planner *p, const program *fresh, const program *old, const access *place);

// patch.c: small scatters that write straight into a variable.
void find_patches(planner *p);
bool is_early_patch(const value *subject);
void aim_patch(planner *p, value *subject, task *scatter);
void commit_patch(planner *p, const value *subject);

// schedule.c: drops dead work, and sorts the rest into stages.
void schedule_tasks(planner *p);

// sums.c: moves sums down the columns into the kernels that go over those elements anyway. A task
// may be NULL.
void move_column_sums(planner *p);

// export.c: a task as the plugin gets it. A trial's views are never placed.
nn_launch *export_task(planner *p, region *memory, const task *subject);
const nn_launch *trial_launch(planner *p, const task *subject);
void add_workspace(planner *p, nn_launch *launch);

// place.c: gives the temporaries their places in the arena.
void place_temporaries(planner *p, int32_t first_slot);

#endif
