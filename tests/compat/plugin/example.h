// A whole nngrad backend in plain C, written to be read: one thread, one element at a time.
//
//   elements.c  reading and writing the elements of a view, in every dtype
//   program.c   the interpreter of scalar programs
//   kernels.c   the eight primitives, and a fast kernel for one custom op
//   device.c    the table that the core calls: devices, memory, plans
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <nngrad/plugin.h>

// Registers live on the stack. The core splits programs that need more.
#define MAX_INSTRUCTIONS 256

// Everything that one launch can touch.
typedef struct job {
    const nn_launch *launch;
    const nn_run *run;
    nn_fault *fault; // the device's record
} job;

// A place in a view or a domain: one coordinate for each axis.
typedef struct position {
    int64_t at[NN_MAX_RANK];
} position;

// ---- elements.c ---------------------------------------------------------------------------------

bool is_float(nn_dtype dtype);

// Steps in row-major order. After the last position it returns false, and is back at the first.
bool advance(position *place, int32_t rank, const int64_t *sizes);

// The number of the buffer's element that a view has at this place.
int64_t locate(const job *job, const nn_view *view, const position *place);

// Every float travels as a double, and every other dtype as a 64-bit integer.
nn_number load(const job *job, const nn_view *view, int64_t element);
void store(const job *job, const nn_view *view, int64_t element, nn_number value);

// What is left of a value in a dtype: rounded if it is a float, else wrapped.
nn_number narrow(nn_number value, nn_dtype dtype);

// ---- program.c ----------------------------------------------------------------------------------

// Runs a program for one element. An epilogue reads the kernel's results from `exchange`, and a
// reduce's body yields into it. A map needs none.
void interpret(const job *job, const nn_program *program, const position *place,
               nn_number *exchange);

// An instruction with two arguments, such as NN_INSTR_ADD, before its result is narrowed.
nn_number combine(nn_opcode opcode, nn_dtype type, nn_number a, nn_number b);

// ---- kernels.c ----------------------------------------------------------------------------------

// What the `data` of each of our nn_kernel entries points to.
typedef struct routine {
    void (*run)(const job *job);
} routine;

enum { KERNEL_COUNT = 9 };
extern const nn_kernel *const kernels[KERNEL_COUNT];

#endif
