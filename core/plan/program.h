// Scalar programs over strided accesses, as the planner builds and rearranges them.
//
// A formula is a program without stores that gives one value. It is how a tensor that takes no
// memory is held: an element-wise op joins formulas, and a view changes their strides.
#ifndef PLAN_PROGRAM_H
#define PLAN_PROGRAM_H

#include "graph/shape.h"

typedef struct planner planner;

typedef struct buffer {
    int64_t bytes;
    int32_t element_bytes; // of a temporary
    int32_t slot;          // NN_NONE for a temporary that is not placed yet
    int64_t offset;        // bytes into the slot
    int32_t writer;        // position of the last task that writes it, or NN_NONE
    bool is_shared;        // holds a value that several expressions use
    bool stands_alone;     // the host uses it, so it is no part of another buffer; see host.c
    bool is_needed;        // outlives the run, or is read by a task that is needed
    // The stages of its first and last write, and of its last use.
    int32_t first_stage;
    int32_t ready_stage;
    int32_t last_stage;
    int32_t last_uses; // loads and stores in that stage
    int64_t mark;      // scratch of whoever counts buffers
    // The assembly that this is a part of, `offset` bytes into it, or the buffer that it takes the
    // place of; or NULL.
    struct buffer *parent;
    struct task *last_commit; // that loads all of it
    // Of a variable that is stored in place.
    const struct task *overwriter;
    struct buffer *snapshot;
} buffer;

static inline bool buffer_is_needed(const buffer *self)
{
    while (!self->is_needed && self->parent)
        self = self->parent;
    return self->is_needed;
}

// Never changed once a step points to it. The stride of an axis of size 1 is zero.
typedef struct access {
    buffer *memory; // NULL: the element's number is itself the value
    int32_t shift;  // one of the run's scalars, or NN_NONE
    nn_dtype dtype;
    int64_t offset;
    int64_t strides[NN_MAX_RANK];
} access;

typedef struct step {
    uint8_t opcode;
    uint8_t type;
    uint8_t argument_count;
    int16_t arguments[NN_MAX_ARGUMENTS];
    nn_number number;
    const access *place; // of a load, store or index
} step;

// Programs are values. Those that grew from one another share their first steps.
typedef struct program {
    nn_shape shape;
    int32_t count;  // 0: there is no program
    int32_t result; // a formula's register
    step *steps;
    struct step_room *room;
} program;

// A list of axes, outermost first.
typedef struct axis_order {
    int32_t axes[NN_MAX_RANK];
} axis_order;

extern const axis_order row_major;

// ---- Accesses

// The whole of a new temporary, with no gaps.
access *access_create(planner *p, nn_dtype dtype, const nn_shape *shape, axis_order order);
access *access_copy(planner *p, const access *original);
void access_lay_out(access *self, const nn_shape *shape, axis_order order);
bool access_equal(const access *a, const access *b);
bool access_is_dense(const access *self, const nn_shape *shape);
// Whether there is an access, to memory, that is not broadcast.
bool access_is_full(const access *self, const nn_shape *shape);

// The axes by falling stride. Those that are broadcast keep their places.
axis_order access_order(const access *self, const nn_shape *shape);

// ---- Building

// Returns the step's register, which is an earlier one if that computes the same.
int32_t program_add(planner *p, program *self, step added);
// The narrowest dtype that is known to hold a register's values.
nn_dtype program_exact_dtype(const program *self, int32_t source);
// Rounds a register to what this dtype can hold.
int32_t program_narrow(planner *p, program *self, int32_t source, nn_dtype dtype);
void program_store(planner *p, program *self, int32_t source, const access *place);

// Adds the steps of another program of the same shape, and returns the register of its result.
// If `forward`, it reads what `self` stores from registers.
int32_t program_append(planner *p, program *self, const program *other, bool forward);

program formula_of_step(planner *p, const nn_shape *shape, step only);
program formula_of_access(planner *p, const nn_shape *shape, const access *place);

// The access, if the formula is a load with no shift; else NULL.
const access *formula_as_load(const program *self);
bool program_has_shift(const program *self);

// A reduction's program, with its accumulators counted from `first`.
program program_renumbered(planner *p, const program *self, int32_t first);

// Drops stores to buffers that are not needed, and whatever only those use.
void program_prune(planner *p, program *self);

// ---- Views

// Axis i of the result is axis order.axes[i].
program program_permuted(planner *p, const program *self, axis_order order);
// False if some access's strides cannot describe the new shape.
bool program_reshape(planner *p, program *self, const nn_shape *shape);
// `shift` is the ordinal of a scalar that is added to the start, or NN_NONE.
program program_sliced(planner *p, const program *self, int32_t axis, int64_t start, int64_t count,
                       int64_t stride, int32_t shift);

// The order in memory of the largest load.
axis_order program_order(const program *self);

#endif
