// Holding the core to what plugin.h promises about plans.
#include "proxy/audit.h"

#include "proxy/launch.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition, promise)                                                                \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return promise;                                                                        \
    } while (0)

// ---- Programs -----------------------------------------------------------------------------------

enum {
    REALS = 1 << NN_F32 | 1 << NN_F64,
    INTEGERS = 1 << NN_I32 | 1 << NN_I64,
    REGISTERS = REALS | INTEGERS | 1 << NN_BOOL
};

// The instructions up to `last`. A letter for each argument gives its type: the instruction's own
// (t), any (a), the first argument's, which is a number (n), a real (r), an integer (w),
// i32 (i) or bool (b).
static const struct {
    nn_opcode last;
    uint32_t types;
    const char *arguments;
} signatures[] = {
    {NN_INSTR_LOAD, REGISTERS, ""},
    {NN_INSTR_STORE, REGISTERS, "t"},
    {NN_INSTR_INDEX, INTEGERS, ""},
    {NN_INSTR_RESULT, REGISTERS, ""},
    {NN_INSTR_YIELD, REALS | INTEGERS, "t"},
    {NN_INSTR_FAULTED, 1 << NN_BOOL, ""},
    {NN_INSTR_CAST, REGISTERS, "a"},
    {NN_INSTR_NARROW, 1 << NN_F32 | 1 << NN_I32, "t"},
    {NN_INSTR_SELECT, REGISTERS, "btt"},
    {NN_INSTR_MAX, REALS | INTEGERS, "tt"},
    {NN_INSTR_ABS, REALS | INTEGERS, "t"},
    {NN_INSTR_LESS_EQUAL, 1 << NN_BOOL, "nn"},
    {NN_INSTR_XOR, INTEGERS | 1 << NN_BOOL, "tt"},
    {NN_INSTR_SQRT, REALS, "t"},
    {NN_INSTR_LDEXP, REALS, "ti"},
    {NN_INSTR_EXPONENT, 1 << NN_I32, "r"},
    {NN_INSTR_RANDOM, 1 << NN_I32, "wiiii"},
    {NN_INSTR_ERF, REALS, "t"},
    {NN_INSTR_FMOD, REALS, "tt"},
};

static const char *audit_types(const nn_program *program, int32_t position)
{
    const nn_instruction *self = program->instructions[position];
    REQUIRE(self->opcode <= NN_INSTR_FMOD, "every opcode is known");
    size_t row = 0;
    while (signatures[row].last < self->opcode)
        row++;
    const char *letters = signatures[row].arguments;
    REQUIRE(signatures[row].types >> self->type & 1, "an instruction has a type that it can have");
    REQUIRE(self->argument_count == (int)strlen(letters), "an instruction has all its arguments");
    for (int i = 0; letters[i]; i++) {
        REQUIRE(self->arguments[i] >= 0 && self->arguments[i] < position, "arguments come earlier");
        const nn_instruction *argument = program->instructions[self->arguments[i]];
        uint32_t first = 1U << program->instructions[self->arguments[0]]->type;
        const uint32_t allowed[] = {
            1U << self->type, REGISTERS,   first & (REALS | INTEGERS), REALS, INTEGERS,
            1 << NN_I32,      1 << NN_BOOL};
        static const char meanings[] = "tanrwib";
        REQUIRE(argument->opcode != NN_INSTR_STORE && argument->opcode != NN_INSTR_YIELD &&
                    allowed[strchr(meanings, letters[i]) - meanings] >> argument->type & 1,
                "an argument is a register of the right type");
    }
    return NULL;
}

static const char *audit_program(const nn_plan *plan, const nn_program *program,
                                 const nn_limits *limits)
{
    REQUIRE(program->view_count <= limits->max_views, "a program keeps to max_views");
    REQUIRE(program->instruction_count <= limits->max_instructions,
            "a program keeps to max_instructions");
    REQUIRE(program->domain.rank >= 1, "a domain has an axis");
    bool used[MAX_PROGRAM_VIEWS] = {0};
    bool stored = false;
    int uses = 0;
    for (int32_t i = 0; i < program->instruction_count; i++) {
        const char *broken = audit_types(program, i);
        REQUIRE(!broken, broken);
        const nn_instruction *self = program->instructions[i];
        int64_t number = self->number.integer;
        REQUIRE(limits->dtypes >> self->type & 1, "registers have dtypes that the device lists");
        REQUIRE(self->opcode != NN_INSTR_SCALAR || (number >= 0 && number < plan->scalar_count),
                "a scalar is one of the run's");
        if (self->opcode > NN_INSTR_INDEX)
            continue;
        REQUIRE(number >= 0 && number < program->view_count && !used[number],
                "a view is used once");
        used[number] = true;
        uses++;
        const nn_view *view = program->views[number];
        REQUIRE(view->rank == program->domain.rank && !memcmp(view->sizes, program->domain.sizes,
                                                              (size_t)view->rank * sizeof(int64_t)),
                "a view has its domain's sizes");
        REQUIRE(self->opcode == NN_INSTR_INDEX ||
                    self->type == nn_dtype_info_of(view->dtype)->in_register,
                "a load or store has its view's type");
        REQUIRE(self->opcode != NN_INSTR_LOAD || !stored, "loads come before stores");
        stored |= self->opcode == NN_INSTR_STORE;
    }
    REQUIRE(uses == program->view_count, "every view is used");
    return NULL;
}

// ---- Operands -----------------------------------------------------------------------------------

// A letter for each operand: dense (d), with a last stride of 1 (l), or any strides (a). An
// operand in capitals is optional.
static const struct {
    const char *kernel, *inputs, *outputs;
} layouts[] = {
    {"map", "", ""},
    {"reduce", "", ""},
    {"scan", "a", "a"},
    {"matmul", "aa", ""},
    {"gather", "aa", "a"},
    {"scatter", "aa", "a"},
    {"scatter_extremes", "aad", "d"},
    {"unfold", "a", "d"},
    {"fold", "a", "d"},
    {"conv", "da", ""},
    {"conv_input_grad", "da", ""},
    {"conv_weight_grad", "dd", ""},
    {"dots", "ddDD", "d"},
    {"matmul_pair", "aadd", ""},
    {"max_pool", "d", "dd"},
    {"max_pool_grad", "dd", ""},
    {"softmax", "d", "d"},
    {"softmax_grad", "dd", "d"},
    {"cross_entropy", "da", "dd"},
    {"layer_norm", "ddd", "ddd"},
    {"layer_norm_grad", "ddddd", "d"},
    {"attention", "lllAAAA", "dd"},
    {"attention_grad", "llllldAAAA", "lllD"},
    {"complex_mul", "dd", "d"},
    {"fft", "d", "d"},
    {"rfft", "d", "d"},
    {"irfft", "d", "d"},
    {"solve_triangular", "aa", "d"},
    {"cholesky", "a", "d"},
    {"lu", "a", "dd"},
};

static bool have_layouts(const nn_view *const *views, int count, const char *letters)
{
    if (count > (int)strlen(letters) || islower((unsigned char)letters[count]))
        return false;
    for (int i = count > 0 && !views[0]; i < count; i++) { // an epilogue may stand for the first
        int rank = views[i]->rank;
        int first = tolower((unsigned char)letters[i]) == 'd' ? 0
                    : letters[i] == 'l'                       ? rank - 1
                                                              : rank;
        int64_t stride = 1;
        for (int axis = rank - 1; axis >= first; axis--) {
            if (views[i]->sizes[axis] != 1 && views[i]->strides[axis] != stride)
                return false;
            stride *= views[i]->sizes[axis];
        }
    }
    return true;
}

static const char *audit_views(const nn_plan *plan, const nn_launch *launch,
                               const nn_limits *limits, bool is_map, int slots)
{
    view_use accesses[MAX_ACCESSES];
    int count = list_accesses(launch, accesses);
    for (int i = 0; i < count; i++) {
        const nn_view *view = accesses[i].view;
        REQUIRE(view->slot >= 0 && view->slot < plan->slot_count, "a view has a slot of the plan");
        REQUIRE(element_count(view) > 0, "no view is empty");
        REQUIRE(view == launch->workspace || limits->dtypes >> view->dtype & 1,
                "views have dtypes that the device lists");
        REQUIRE(view->shift == NN_NONE || (is_map && view->shift < plan->scalar_count),
                "only a map's views are shifted");
        int earlier = 0;
        while (accesses[earlier].view->slot != view->slot)
            earlier++;
        slots += earlier == i;
    }
    REQUIRE(slots <= limits->max_buffers, "a launch keeps to max_buffers");
    return NULL;
}

static bool reads_fault(const nn_program *program)
{
    for (int32_t i = 0; program && i < program->instruction_count; i++)
        if (program->instructions[i]->opcode == NN_INSTR_FAULTED)
            return true;
    return false;
}

const char *audit_launch(const nn_plan *plan, const nn_launch *launch, const char *kernel,
                         const nn_limits *limits)
{
    const char *broken = launch->body ? audit_program(plan, launch->body, limits) : NULL;
    if (!broken && launch->epilogue)
        broken = audit_program(plan, launch->epilogue, limits);
    REQUIRE(!broken, broken);
    for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++)
        REQUIRE(strcmp(kernel, layouts[i].kernel) != 0 ||
                    (have_layouts(launch->inputs, launch->input_count, layouts[i].inputs) &&
                     have_layouts(launch->outputs, launch->output_count, layouts[i].outputs)),
                "a kernel's operands are laid out as its description says");
    for (int32_t i = 0; launch->attribute_scalars && i < launch->attribute_count; i++)
        REQUIRE(launch->attribute_scalars[i] >= NN_NONE &&
                    launch->attribute_scalars[i] < plan->scalar_count,
                "an attribute's scalar is one of the run's");
    bool uses_fault = !strcmp(kernel, "gather") || !strcmp(kernel, "scatter") ||
                      !strcmp(kernel, "scatter_extremes") || !strcmp(kernel, "cross_entropy") ||
                      reads_fault(launch->body) || reads_fault(launch->epilogue);
    return audit_views(plan, launch, limits, !strcmp(kernel, "map"), uses_fault);
}

// ---- Overlaps -----------------------------------------------------------------------------------

// Whether two views share a byte; with `b` NULL, whether two elements of `a` do.
static bool overlap(const nn_view *a, const nn_view *b, const nn_run *run)
{
    byte_range first = bytes_of(a, run);
    byte_range second = b ? bytes_of(b, run) : first;
    if (b && (run->buffers[a->slot] != run->buffers[b->slot] || first.end <= second.begin ||
              second.end <= first.begin))
        return false;
    int64_t origin = first.begin < second.begin ? first.begin : second.begin;
    size_t bytes = (size_t)((first.end > second.end ? first.end : second.end) - origin);
    uint8_t *marks = calloc(2, bytes);
    if (!marks)
        return false;
    bool found = mark_bytes(a, run, marks, origin) && !b;
    if (b)
        mark_bytes(b, run, marks + bytes, origin);
    for (size_t i = 0; b && i < bytes; i++)
        found |= marks[i] && marks[bytes + i];
    free(marks);
    return found;
}

static bool same_view(const nn_view *a, const nn_view *b)
{
    bool same = a->slot == b->slot && a->shift == b->shift && a->offset == b->offset &&
                a->dtype == b->dtype;
    for (int axis = 0; axis < a->rank; axis++)
        same &= a->sizes[axis] == 1 || a->strides[axis] == b->strides[axis];
    return same;
}

static const char *audit_output(const nn_plan *plan, const nn_view *view, const nn_run *run)
{
    for (int32_t slot = 0; slot < plan->slot_count; slot++)
        REQUIRE(slot == view->slot || run->buffers[slot] != run->buffers[view->slot],
                "only slots that are not written share a buffer");
    for (int axis = 0; axis < view->rank; axis++)
        REQUIRE(view->sizes[axis] == 1 || view->strides[axis], "an output has no stride of 0");
    REQUIRE(!overlap(view, NULL, run), "no two elements of an output coincide");
    return NULL;
}

const char *audit_accesses(const nn_plan *plan, int32_t position, const nn_run *run,
                           const int64_t *slot_bytes)
{
    const nn_launch *launch = plan->launches[position];
    view_use own[MAX_ACCESSES];
    view_use others[MAX_ACCESSES];
    int count = list_accesses(launch, own);
    for (int i = 0; i < count; i++) {
        byte_range range = bytes_of(own[i].view, run);
        REQUIRE(range.begin >= 0 && range.end <= slot_bytes[own[i].view->slot],
                "a view lies inside its buffer");
        const char *broken = own[i].writes ? audit_output(plan, own[i].view, run) : NULL;
        REQUIRE(!broken, broken);
    }
    REQUIRE(position == 0 || plan->launches[position - 1]->stage <= launch->stage,
            "the launches of a stage are neighbours");
    bool is_map = launch->body && !launch->epilogue;
    for (int32_t at = position; at >= 0 && plan->launches[at]->stage == launch->stage; at--) {
        int other_count = list_accesses(plan->launches[at], others);
        for (int i = 0; i < count; i++)
            for (int j = 0; j < (at == position ? i : other_count); j++) {
                bool in_place = at == position && is_map && own[i].writes != others[j].writes &&
                                same_view(own[i].view, others[j].view);
                REQUIRE(in_place || !(own[i].writes || others[j].writes) ||
                            !overlap(own[i].view, others[j].view, run),
                        at == position ? "a launch's outputs overlap nothing else of it"
                                       : "the launches of a stage are independent");
            }
    }
    return NULL;
}
