// Translates a scalar program into a function, which does one point of the domain or several: four
// lanes along the last index, and copies of those along another axis. Register 7 becomes r7, or
// r7x to r7w where the lanes differ, with _0, _1 and so on where the copies do.
#include "codegen/part.h"

#include <math.h>
#include <string.h>

#define LARGEST_SHORT_INTEGER 256 // up to here, every 16-bit float holds them all

// In a form, #0 to #4 are the arguments, #A is the type of the first, #T that of the result,
// and #D the dtype that the instruction names.
static const struct {
    const char *real;
    const char *integer; // NULL: as for reals
    const char *boolean; // likewise
} forms[] = {
    [NN_INSTR_SELECT] = {"#0 ? #1 : #2", NULL, NULL},
    [NN_INSTR_ADD] = {"add_#T(#0, #1)", NULL, NULL},
    [NN_INSTR_SUB] = {"#0 - #1", "add_#T(#0, negate_#T(#1))", NULL},
    [NN_INSTR_MUL] = {"multiply_#T(#0, #1)", NULL, NULL},
    [NN_INSTR_DIV] = {"divide_#T(#0, #1)", NULL, NULL},
    [NN_INSTR_MIN] = {"min_#T(#0, #1)", NULL, NULL},
    [NN_INSTR_MAX] = {"max_#T(#0, #1)", NULL, NULL},
    [NN_INSTR_NEG] = {"negate_#T(#0)", NULL, NULL},
    [NN_INSTR_ABS] = {"fabs(#0)", "#0 < 0 ? negate_#T(#0) : #0", NULL},
    [NN_INSTR_EQUAL] = {"#0 == #1", NULL, NULL},
    [NN_INSTR_NOT_EQUAL] = {"!(#0 == #1)", NULL, NULL},
    [NN_INSTR_LESS] = {"ordered_#A(#0 < #1, #0, #1)", NULL, NULL},
    [NN_INSTR_LESS_EQUAL] = {"ordered_#A(#0 <= #1, #0, #1)", NULL, NULL},
    [NN_INSTR_AND] = {"#0 & #1", NULL, "#0 && #1"},
    [NN_INSTR_OR] = {"#0 | #1", NULL, "#0 || #1"},
    [NN_INSTR_XOR] = {"#0 ^ #1", NULL, "#0 != #1"},
    [NN_INSTR_FLOOR] = {"floor(#0)", NULL, NULL},
    [NN_INSTR_ROUND] = {"round_#T(#0)", NULL, NULL},
    [NN_INSTR_SQRT] = {"sqrt_#T(#0)", NULL, NULL},
    [NN_INSTR_LDEXP] = {"scale_#T(#0, #1)", NULL, NULL},
    [NN_INSTR_EXPONENT] = {"exponent_#A(#0)", NULL, NULL},
    [NN_INSTR_RANDOM] = {"random_word(#A_bits(#0), #1, #2, #3, #4)", NULL, NULL},
    [NN_INSTR_EXP] = {"exp_#T(#0)", NULL, NULL},
    [NN_INSTR_LOG] = {"log(#0)", NULL, NULL},
    [NN_INSTR_EXPM1] = {"expm1(#0)", NULL, NULL},
    [NN_INSTR_LOG1P] = {"log1p(#0)", NULL, NULL},
    [NN_INSTR_SIN] = {"sin(#0)", NULL, NULL},
    [NN_INSTR_COS] = {"cos(#0)", NULL, NULL},
    [NN_INSTR_ATAN] = {"atan(#0)", NULL, NULL},
    [NN_INSTR_TANH] = {"tanh_#T(#0)", NULL, NULL},
    [NN_INSTR_ERF] = {"erf_#T(#0)", NULL, NULL},
    [NN_INSTR_POW] = {"pow(#0, #1)", NULL, NULL},
    [NN_INSTR_FMOD] = {"fmod(#0, #1)", NULL, NULL},
};

static const char lane_names[] = "xyzw";

// The two ways in which a function's points lie side by side.
enum { LANES, COPIES, DIRECTIONS };

typedef struct point {
    int32_t at[DIRECTIONS];
} point;

typedef struct translation {
    gpu_builder *builder;
    const nn_program *program;
    gpu_program_form form;
    gpu_coordinates coordinates;
    int32_t axes[DIRECTIONS];
    int32_t counts[DIRECTIONS]; // 1 along a direction that the form lacks
    bool varies[MAX_INSTRUCTIONS][DIRECTIONS];
} translation;

static bool is_real(nn_dtype type)
{
    return type == NN_F32 || type == NN_F64;
}

static int32_t extent(const translation *self, int32_t number, int32_t direction)
{
    return self->varies[number][direction] ? self->counts[direction] : 1;
}

// Runs a statement for each point `at` where a register has a value of its own.
#define FOR_POINTS(where, self, number)                                                            \
    for (point where = {0}; (where).at[COPIES] < extent(self, number, COPIES);                     \
         (where) = next_point(where, extent(self, number, LANES)))

static point next_point(point last, int32_t lanes)
{
    bool wraps = last.at[LANES] + 1 == lanes;
    return (point){{wraps ? 0 : last.at[LANES] + 1, last.at[COPIES] + wraps}};
}

static gpu_phrase register_name(const translation *self, int32_t number, point where)
{
    const bool *varies = self->varies[number];
    gpu_phrase name = gpu_format("r%d%.*s", number, varies[LANES], &lane_names[where.at[LANES]]);
    return varies[COPIES] ? gpu_format("%s_%d", name.text, where.at[COPIES]) : name;
}

// EXACT keeps a compiler from rearranging the arithmetic, or assuming that it is finite.
static void declare(translation *self, int32_t number, point where)
{
    nn_dtype type = self->program->instructions[number]->type;
    gpu_print(self->builder, "    %s%s %s = ", is_real(type) ? "EXACT " : "", gpu_type_name(type),
              register_name(self, number, where).text);
}

static void define_once(translation *self, int32_t number, gpu_phrase value)
{
    declare(self, number, (point){0});
    gpu_print(self->builder, "%s;\n", value.text);
}

// ---- Views --------------------------------------------------------------------------------------

static const nn_view *view_of(const translation *self, int32_t number)
{
    return self->program->views[self->program->instructions[number]->number.integer];
}

// The distance from one point's element to the next one's.
static int64_t step_of(const translation *self, const nn_view *view, int32_t direction)
{
    return self->counts[direction] > 1 ? view->strides[self->axes[direction]] : 0;
}

// The direction in which four points of the view are one aligned vector, or NN_NONE.
static int32_t vector_direction(const translation *self, const nn_view *view)
{
    int32_t along = step_of(self, view, LANES) == 1 ? LANES : COPIES;
    bool aligned = self->counts[along] == 4 && step_of(self, view, along) == 1 &&
                   step_of(self, view, !along) % 4 == 0 && gpu_dtype_bytes(view->dtype) <= 4 &&
                   view->offset % 4 == 0 && view->shift == NN_NONE;
    for (int32_t i = 0; i < self->coordinates.count - self->form.vectorized; i++)
        aligned &= view->strides[self->coordinates.at[i].axis] % 4 == 0;
    return aligned ? along : NN_NONE;
}

// Declares atN, the first point's element number, and stepN_D for each direction but a vector's.
static void locate(translation *self, int32_t number, nn_dtype type, int32_t vector)
{
    gpu_builder *builder = self->builder;
    const nn_view *view = view_of(self, number);
    gpu_print(builder, "    %s at%d = %s", gpu_type_name(type), number,
              gpu_number(builder, type, (nn_number){.integer = view->offset}).text);
    if (view->shift != NN_NONE)
        gpu_print(builder, " + %s", gpu_scalar(builder, type, view->shift).text);
    gpu_print_strides(builder, &self->coordinates, view, type);
    gpu_paste(builder, ";\n");
    for (int32_t direction = 0; direction < DIRECTIONS; direction++) {
        nn_number step = {.integer = step_of(self, view, direction)};
        self->varies[number][direction] = step.integer != 0;
        if (step.integer != 0 && direction != vector)
            gpu_print(builder, "    %s step%d_%d = %s;\n", gpu_type_name(type), number, direction,
                      gpu_number(builder, type, step).text);
    }
}

static gpu_phrase place(int32_t number, point where)
{
    gpu_phrase sum = gpu_format("at%d", number);
    for (int32_t direction = 0; direction < DIRECTIONS; direction++)
        if (where.at[direction] > 0)
            sum =
                gpu_format("%s + %d * step%d_%d", sum.text, where.at[direction], number, direction);
    return sum;
}

static void write_index(translation *self, int32_t number)
{
    locate(self, number, self->program->instructions[number]->type, NN_NONE);
    FOR_POINTS(where, self, number)
    {
        declare(self, number, where);
        gpu_print(self->builder, "%s;\n", place(number, where).text);
    }
}

// The type in which a load waits between a staged program's two calls, or NULL if it does not.
static const char *staged_type(const translation *self, int32_t number)
{
    const nn_instruction *load = self->program->instructions[number];
    if (!self->form.staged || load->opcode != NN_INSTR_LOAD || load->type != NN_F32 ||
        vector_direction(self, view_of(self, number)) == NN_NONE)
        return NULL;
    return view_of(self, number)->dtype == NN_F32 ? "uvec4" : "uvec2";
}

static void write_staged_struct(const translation *self)
{
    gpu_paste(self->builder, "STRUCT($staged) {\n    bool fetching;\n    vec4 result;\n");
    for (int32_t i = 0; i < self->program->instruction_count; i++)
        if (staged_type(self, i))
            gpu_print(self->builder, "    %s bits%d;\n", staged_type(self, i), i);
    gpu_paste(self->builder, "};\n");
}

static void write_fetches(translation *self)
{
    gpu_builder *builder = self->builder;
    for (int32_t i = 0; i < self->program->instruction_count; i++) {
        if (!staged_type(self, i))
            continue;
        int32_t binding = gpu_bind(builder, view_of(self, i), GPU_LOAD4);
        locate(self, i, NN_I32, LANES);
        gpu_print(
            builder,
            "    if (staged->fetching)\n        staged->bits%d = ELEMENT(@b%d, %s, at%d >> 2);\n",
            i, binding, staged_type(self, i), i);
    }
    gpu_paste(
        builder,
        "    if (staged->fetching)\n        return yielded;\n    vec4 result0 = staged->result;\n");
}

static void write_fetched(translation *self, int32_t number)
{
    FOR_POINTS(where, self, number)
    {
        declare(self, number, where);
        gpu_print(self->builder, "unpack_%s(staged->bits%d).%c;\n",
                  gpu_dtype_name(view_of(self, number)->dtype), number,
                  lane_names[where.at[LANES]]);
    }
}

// Four floats travel as a vec4, and four of anything else as a uvec4.
static void write_load(translation *self, int32_t number)
{
    gpu_builder *builder = self->builder;
    const nn_view *view = view_of(self, number);
    nn_dtype type = self->program->instructions[number]->type;
    const char *dtype = gpu_dtype_name(view->dtype);
    int32_t vector = vector_direction(self, view);
    int32_t binding = gpu_bind(builder, view, vector == NN_NONE ? GPU_LOAD : GPU_LOAD4);
    locate(self, number, NN_I32, vector);
    FOR_POINTS(where, self, number)
    {
        if (vector == NN_NONE) {
            declare(self, number, where);
            gpu_print(builder, "load_%s(@b%d, %s);\n", dtype, binding, place(number, where).text);
            continue;
        }
        gpu_phrase four = gpu_format("four%d_%d", number, where.at[!vector]);
        if (where.at[vector] == 0)
            gpu_print(builder, "    %s %s = load4_%s(@b%d, %s);\n",
                      is_real(type) ? "vec4" : "uvec4", four.text, dtype, binding,
                      place(number, where).text);
        declare(self, number, where);
        gpu_print(builder, "%s(%s.%c%s);\n", type == NN_BOOL ? "" : gpu_type_name(type), four.text,
                  lane_names[where.at[vector]], type == NN_BOOL ? " != 0u" : "");
    }
}

// A store rounds anyway, so it skips a rounding to its own dtype.
static int32_t stored_register(const translation *self, int32_t number)
{
    int32_t value = self->program->instructions[number]->arguments[0];
    const nn_instruction *maker = self->program->instructions[value];
    bool rounded =
        maker->opcode == NN_INSTR_NARROW && maker->number.integer == view_of(self, number)->dtype;
    return rounded ? maker->arguments[0] : value;
}

static void write_store(translation *self, int32_t number)
{
    gpu_builder *builder = self->builder;
    const nn_view *view = view_of(self, number);
    bool real = is_real(self->program->instructions[number]->type);
    const char *dtype = gpu_dtype_name(view->dtype);
    int32_t value = stored_register(self, number);
    int32_t vector = vector_direction(self, view);
    int32_t binding = gpu_bind(builder, view, vector == NN_NONE ? GPU_STORE : GPU_STORE4);
    locate(self, number, NN_I32, vector);
    FOR_POINTS(where, self, number)
    {
        if (vector == NN_NONE) {
            gpu_print(builder, "    store_%s(@b%d, %s, %s);\n", dtype, binding,
                      place(number, where).text, register_name(self, value, where).text);
        } else if (where.at[vector] == 0) {
            gpu_print(builder, "    store4_%s(@b%d, %s, %s(", dtype, binding,
                      place(number, where).text, real ? "vec4" : "uvec4");
            for (point part = where; part.at[vector] < 4; part.at[vector]++)
                gpu_print(builder, "%s(%s)%s", real ? "" : "uint",
                          register_name(self, value, part).text,
                          part.at[vector] < 3 ? ", " : "));\n");
        }
    }
}

// ---- Arithmetic ---------------------------------------------------------------------------------

// Whether the register is known to hold a number of this 16-bit dtype. `depth` bounds the search.
static bool fits_in(const nn_program *program, int32_t number, nn_dtype dtype, int32_t depth)
{
    const nn_instruction *maker = program->instructions[number];
    const int32_t *last = maker->arguments + maker->argument_count - 1;
    switch (maker->opcode) {
    case NN_INSTR_LOAD:
        return program->views[maker->number.integer]->dtype == dtype;
    case NN_INSTR_NARROW:
        return maker->number.integer == dtype;
    case NN_INSTR_CONSTANT:
        return fabs(maker->number.real) <= LARGEST_SHORT_INTEGER &&
               maker->number.real == floor(maker->number.real);
    case NN_INSTR_SELECT:
    case NN_INSTR_MIN:
    case NN_INSTR_MAX:
        return depth > 0 && fits_in(program, last[-1], dtype, depth - 1) &&
               fits_in(program, last[0], dtype, depth - 1);
    default:
        return false;
    }
}

static const char *form_of(const nn_program *program, const nn_instruction *instruction)
{
    nn_opcode opcode = instruction->opcode;
    nn_dtype type = instruction->type;
    if (opcode == NN_INSTR_CAST)
        return type == NN_BOOL ? "!(#0 == #A(0))" : "#T(#0)";
    if (opcode == NN_INSTR_NARROW) {
        nn_dtype dtype = (nn_dtype)instruction->number.integer;
        bool idle = gpu_register_type(dtype) == dtype ||
                    (type == NN_F32 && fits_in(program, instruction->arguments[0], dtype, 2));
        return idle ? "#0" : "narrow_#D(#0)";
    }
    const char *special = type == NN_BOOL ? forms[opcode].boolean : forms[opcode].integer;
    return special && !is_real(type) ? special : forms[opcode].real;
}

static void write_form(translation *self, const nn_instruction *instruction, point where)
{
    gpu_builder *builder = self->builder;
    const char *rest = form_of(self->program, instruction);
    nn_dtype first = self->program->instructions[instruction->arguments[0]]->type;
    for (const char *mark = strchr(rest, '#'); mark; mark = strchr(rest, '#')) {
        text_append(&builder->text, rest, (size_t)(mark - rest));
        rest = mark + 2;
        if (mark[1] == 'T' || mark[1] == 'A')
            gpu_paste(builder, gpu_type_name(mark[1] == 'T' ? instruction->type : first));
        else if (mark[1] == 'D')
            gpu_paste(builder, gpu_dtype_name((nn_dtype)instruction->number.integer));
        else
            gpu_paste(builder,
                      register_name(self, instruction->arguments[mark[1] - '0'], where).text);
    }
    gpu_print(builder, "%s;\n", rest);
}

static void write_arithmetic(translation *self, int32_t number)
{
    const nn_instruction *instruction = self->program->instructions[number];
    for (int32_t i = 0; i < instruction->argument_count; i++)
        for (int32_t direction = 0; direction < DIRECTIONS; direction++)
            self->varies[number][direction] |= self->varies[instruction->arguments[i]][direction];
    FOR_POINTS(where, self, number)
    {
        declare(self, number, where);
        write_form(self, instruction, where);
    }
}

static void write_result(translation *self, int32_t number)
{
    const nn_instruction *result = self->program->instructions[number];
    self->varies[number][LANES] = self->form.vectorized;
    FOR_POINTS(where, self, number)
    {
        declare(self, number, where);
        gpu_print(self->builder, "%s(result%d%s%.*s);\n", gpu_type_name(result->type),
                  (int)result->number.integer, self->form.vectorized ? "." : "",
                  self->form.vectorized, &lane_names[where.at[LANES]]);
    }
}

static void write_yield(translation *self, int32_t number)
{
    const nn_instruction *yield = self->program->instructions[number];
    self->varies[number][LANES] = self->form.vectorized;
    FOR_POINTS(where, self, number)
    {
        gpu_print(self->builder, "    yielded.value%d%s%.*s = %s;\n", (int)yield->number.integer,
                  self->form.vectorized ? "." : "", self->form.vectorized,
                  &lane_names[where.at[LANES]],
                  register_name(self, yield->arguments[0], where).text);
    }
}

// Constants are words too: many come from sizes, and a GPU reads a word as fast as a literal.
static void write_instruction(translation *self, int32_t number)
{
    gpu_builder *builder = self->builder;
    const nn_instruction *instruction = self->program->instructions[number];
    int32_t operand = (int32_t)instruction->number.integer;
    switch (instruction->opcode) {
    case NN_INSTR_LOAD:
        (staged_type(self, number) ? write_fetched : write_load)(self, number);
        break;
    case NN_INSTR_STORE:
        write_store(self, number);
        break;
    case NN_INSTR_INDEX:
        write_index(self, number);
        break;
    case NN_INSTR_CONSTANT:
        define_once(self, number, gpu_number(builder, instruction->type, instruction->number));
        break;
    case NN_INSTR_SCALAR:
        define_once(self, number, gpu_scalar(builder, instruction->type, operand));
        break;
    case NN_INSTR_RESULT:
        write_result(self, number);
        break;
    case NN_INSTR_YIELD:
        write_yield(self, number);
        break;
    case NN_INSTR_FAULTED:
        define_once(self, number,
                    gpu_format("load_i32(@b%d, 0) != 0", gpu_bind_faults(builder, false)));
        break;
    default:
        write_arithmetic(self, number);
    }
}

bool gpu_can_vectorize(const nn_program *program, nn_axes last_index)
{
    gpu_coordinates joined = gpu_join_axes(program->domain.sizes, program->views,
                                           program->view_count, (gpu_indexing){1, {last_index}});
    return joined.count > 0 && joined.at[joined.count - 1].size % 4 == 0;
}

void gpu_program(gpu_builder *builder, const nn_program *program, gpu_program_form form)
{
    if (program->instruction_count > MAX_INSTRUCTIONS) {
        gpu_refuse(builder, NN_ERROR_UNSUPPORTED, "its program is over the limit of instructions");
        return;
    }
    translation self = {.builder = builder, .program = program, .form = form, .counts = {1, 1}};
    self.coordinates =
        gpu_join_axes(program->domain.sizes, program->views, program->view_count, form.indexing);
    if (form.vectorized) {
        self.axes[LANES] = self.coordinates.at[self.coordinates.count - 1].axis;
        self.counts[LANES] = 4;
    }
    if (form.copies.count > 0) {
        self.axes[COPIES] = form.copies.axes[0];
        self.counts[COPIES] = (int32_t)gpu_index_size(program->domain.sizes, form.copies);
    }
    if (form.staged) {
        write_staged_struct(&self);
        form.parameters = "$staged *staged";
    }
    gpu_print(builder, "%s $%s(", form.returns ? form.returns : "void", form.name);
    gpu_print_indices(builder, form.indexing);
    gpu_print(builder, "%s%s)\n{\n", form.parameters ? ", " : "",
              form.parameters ? form.parameters : "");
    gpu_print_coordinates(builder, &self.coordinates);
    if (form.returns)
        gpu_print(builder, "    %s yielded;\n", form.returns);
    if (form.staged)
        write_fetches(&self);
    for (int32_t i = 0; i < program->instruction_count; i++)
        write_instruction(&self, i);
    gpu_paste(builder, form.returns ? "    return yielded;\n}\n" : "}\n");
}
