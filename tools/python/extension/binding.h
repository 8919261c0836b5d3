// The extension module nngrad.raw: the tables that describe the C API, and the code that follows
// them. tools/bindings/python_raw.py writes the tables.
#ifndef PYTHON_BINDING_H
#define PYTHON_BINDING_H

#define Py_LIMITED_API 0x030b0000 // so one build serves Python 3.11 and all that follow
#include <Python.h>

#include <nngrad/nn.h>

#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

// ---- The tables ---------------------------------------------------------------------------------

typedef void (*c_function)(void);

typedef enum c_kind {
    VOID,
    BOOL,
    CHARACTER,
    SIGNED,
    UNSIGNED,
    REAL,
    TEXT,
    ADDRESS,
    TENSOR,
    SHAPE,
    AXES,
    STRUCT,
    OBJECT,
    CALLBACK
} c_kind;

typedef enum c_form {
    VALUE,
    INLINE,  // an array inside a struct
    POINTER, // to one value
    LIST,    // a pointer to values that are converted one by one
    MEMORY   // a pointer into a Python buffer
} c_form;

typedef enum c_role {
    GIVEN,    // by the caller
    RETURNED, // a parameter that the function fills
    RESULT,   // a frame's last field
    // Python sees none of these.
    LENGTH, // of a list or text that is given
    SIZE,   // of a struct
    USER    // what leads a callback to its Python function
} c_role;

// A length is the index of another field, or else a count that an object remembers.
enum { NO_LENGTH = -1, INPUT_COUNT = -2, OUTPUT_COUNT = -3, ATTRIBUTE_COUNT = -4, COUNTS = 3 };
enum { MOST_FIELDS = 64 };

typedef struct c_field {
    const char *name;
    const struct c_type *type;
    size_t offset;
    c_form form;
    c_role role;
    int32_t length;
    int32_t remembered_as; // 0, or the count that this field sets
    int32_t extent;        // of an inline array; or the value of a SIZE
    bool is_written;       // memory; or a list that a callback gets and also returns
    c_function function;   // what gives a struct its defaults, or a callback's trampoline
} c_field;

// The fields are those of a struct, or of the frame of a function or callback: a struct of its
// parameters and its result.
typedef struct c_type {
    const char *name;
    c_kind kind;
    size_t size;
    const c_field *fields;
    int32_t field_count;
    c_function destroy;
    PyObject *python; // an object's class, or a dict from a struct's names to its fields' indices
} c_type;

typedef struct c_call {
    c_type frame;
    void (*invoke)(void *frame);
    c_function address;
    const char *help;
    bool waits;      // so it gives up the GIL, and answers Ctrl-C
    bool borrows;    // the result belongs to an argument
    bool stores;     // the first argument goes on using the others
    bool has_status; // which an exception replaces
    bool is_thread_safe;
    PyMethodDef method;
} c_call;

typedef struct c_constant {
    const char *name;
    long value;
} c_constant;

// Each ends with zeros.
extern c_call all_functions[];
extern c_type *const all_types[];
extern const c_constant all_constants[];

extern const c_type *const context_type, *const layer_type, *const release_function_type;

// ---- Objects ------------------------------------------------------------------------------------

typedef struct context context;

// Stands for an opaque pointer. One is also the `user` of the callbacks that a call was given: its
// result, if they end with that, or else one with no type, which does not keep its context alive.
typedef struct object {
    PyObject base;
    const c_type *type;
    void *pointer;
    bool is_owner;
    context *home;       // or NULL
    PyObject *kept;      // a list of what the pointer needs; or NULL
    PyObject *callbacks; // a dict from a trampoline's address to its Python function; or NULL
    int64_t counts[COUNTS];
} object;

// What is left to destroy of an object; or, with no type, of a tensor.
typedef struct remains {
    const c_type *type;
    void *pointer;
    PyObject *kept;
    nn_tensor handle;
} remains;

struct context {
    object self;
    pthread_mutex_t lock; // recursive, and held during a call
    int32_t depth;        // of the calls under way
    PyObject *tensor_class;
    PyObject *exception; // that a callback raised, for the call around it to raise again
    remains *dead;       // of what died during a call, perhaps on another thread
    size_t dead_count, dead_room;
};

typedef struct tensor {
    PyObject base;
    nn_tensor handle;
    context *home;
} tensor;

extern PyObject *object_class, *tensor_class;

bool add_classes(PyObject *module);
object *object_create(const c_type *type, context *home);
PyObject *tensor_create(context *home, nn_tensor handle); // which it owns, even on failure

// Around each use of a context. Waiting for another thread gives up the GIL.
void context_enter(context *home);
void context_leave(context *home);

// ---- Converting ---------------------------------------------------------------------------------

enum { SCRATCH_BYTES = 1024 };

// What the conversions of one call or callback share.
typedef struct passage {
    const char *name;
    context *homes[2]; // those that the arguments belong to
    object *first;     // the first argument that is an object other than a context
    object *made;      // the result to be, or the callbacks' `user`
    PyObject *kept;    // a list of what the C values point into; or NULL
    bool keeps_objects;
    bool borrows; // what goes to Python stays the library's
    int64_t counts[COUNTS];
    size_t used;
    _Alignas(16) char scratch[SCRATCH_BYTES];
} passage;

void passage_begin(passage *self, const char *name);
void passage_end(passage *self);
bool passage_keep(passage *self, PyObject *item);
void *passage_allocate(passage *self, size_t bytes); // zeros, until the passage ends

int64_t read_integer(const c_type *type, const void *place);
void write_integer(const c_type *type, void *place, int64_t value);

// How many elements a field points to, by its siblings in the struct at `base`; or -1.
int64_t stated_length(const passage *self, const c_type *owner, const c_field *field,
                      const char *base);

// Each returns false or NULL, with an exception, on failure.

// `length` gets the number of elements that were given, or -1.
bool field_from_python(passage *self, const c_field *field, char *base, PyObject *given,
                       int64_t *length);
bool value_from_python(passage *self, const c_field *field, void *place, PyObject *given);

// Fills the fields that Python does not see, checks lengths, and makes room for what is returned.
bool complete_fields(passage *self, const c_type *owner, char *base, const int64_t *lengths);

PyObject *field_to_python(passage *self, const c_type *owner, const c_field *field,
                          const char *base);

// ---- Calling ------------------------------------------------------------------------------------

PyObject *call_function(PyObject *capsule, PyObject *const *arguments, Py_ssize_t count);

// What a trampoline does.
void call_back(const c_type *type, c_function trampoline, void *user, void *frame);

// Between these, Ctrl-C interrupts the context. The second says whether it did.
bool watch_for_ctrl_c(nn_context *nn);
bool stop_watching(void);

#endif
