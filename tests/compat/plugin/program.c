// The interpreter of scalar programs. With it a backend has every element-wise op and every fusion.
#include "example.h"

#include <math.h>

static nn_number real(double x)
{
    return (nn_number){.real = x};
}

static nn_number integer(int64_t x)
{
    return (nn_number){.integer = x};
}

// An f32 result computed in double and then rounded is the one that f32 arithmetic gives.
static nn_number on_reals(nn_opcode opcode, double a, double b)
{
    switch (opcode) {
    case NN_INSTR_ADD:
        return real(a + b);
    case NN_INSTR_SUB:
        return real(a - b);
    case NN_INSTR_MUL:
        return real(a * b);
    case NN_INSTR_DIV:
        return real(a / b);
    case NN_INSTR_MIN:
        return real(a < b || isnan(a) ? a : b);
    case NN_INSTR_MAX:
        return real(a > b || isnan(a) ? a : b);
    case NN_INSTR_NEG:
        return real(-a);
    case NN_INSTR_ABS:
        return real(fabs(a));
    case NN_INSTR_EQUAL:
        return integer(a == b);
    case NN_INSTR_NOT_EQUAL:
        return integer(a != b);
    case NN_INSTR_LESS:
        return integer(a < b);
    case NN_INSTR_LESS_EQUAL:
        return integer(a <= b);
    case NN_INSTR_FLOOR:
        return real(floor(a));
    case NN_INSTR_ROUND:
        return real(rint(a));
    case NN_INSTR_SQRT:
        return real(sqrt(a));
    case NN_INSTR_EXPONENT:
        return integer(ilogb(a));
    case NN_INSTR_EXP:
        return real(exp(a));
    default: // NN_INSTR_LOG: has_instruction declines the other optional ones
        return real(log(a));
    }
}

// Signed overflow is undefined in C, so whatever can wrap is computed unsigned.
static nn_number on_integers(nn_opcode opcode, int64_t a, int64_t b)
{
    int64_t negated = (int64_t)(0 - (uint64_t)a);
    switch (opcode) {
    case NN_INSTR_ADD:
        return integer((int64_t)((uint64_t)a + (uint64_t)b));
    case NN_INSTR_SUB:
        return integer((int64_t)((uint64_t)a - (uint64_t)b));
    case NN_INSTR_MUL:
        return integer((int64_t)((uint64_t)a * (uint64_t)b));
    case NN_INSTR_DIV:
        return integer(b == 0 ? 0 : b == -1 ? negated : a / b);
    case NN_INSTR_MIN:
        return integer(a < b ? a : b);
    case NN_INSTR_MAX:
        return integer(a > b ? a : b);
    case NN_INSTR_NEG:
        return integer(negated);
    case NN_INSTR_ABS:
        return integer(a < 0 ? negated : a);
    case NN_INSTR_EQUAL:
        return integer(a == b);
    case NN_INSTR_NOT_EQUAL:
        return integer(a != b);
    case NN_INSTR_LESS:
        return integer(a < b);
    case NN_INSTR_LESS_EQUAL:
        return integer(a <= b);
    case NN_INSTR_AND:
        return integer(a & b);
    case NN_INSTR_OR:
        return integer(a | b);
    default: // NN_INSTR_XOR
        return integer(a ^ b);
    }
}

nn_number combine(nn_opcode opcode, nn_dtype type, nn_number a, nn_number b)
{
    return is_float(type) ? on_reals(opcode, a.real, b.real)
                          : on_integers(opcode, a.integer, b.integer);
}

static nn_number cast(nn_number x, nn_dtype from, nn_dtype to)
{
    if (to == NN_BOOL)
        return integer(is_float(from) ? x.real != 0 : x.integer != 0);
    if (is_float(from) == is_float(to))
        return x;
    if (is_float(from))
        return integer(fabs(x.real) < 0x1p63 ? (int64_t)x.real : INT64_MIN);
    return real(to == NN_F32 ? (float)x.integer : (double)x.integer);
}

// Philox4x32-10 (Salmon et al., 2011). `x` holds the arguments of NN_INSTR_RANDOM.
static nn_number random_word(const nn_number *x)
{
    uint64_t block = (uint64_t)x[0].integer / 4;
    uint32_t words[4] = {(uint32_t)block, (uint32_t)(block >> 32), (uint32_t)x[1].integer,
                         (uint32_t)x[2].integer};
    uint32_t key[2] = {(uint32_t)x[3].integer, (uint32_t)x[4].integer};
    for (int pass = 0; pass < 10; pass++) {
        uint64_t first = (uint64_t)0xD2511F53 * words[0];
        uint64_t second = (uint64_t)0xCD9E8D57 * words[2];
        words[0] = (uint32_t)(second >> 32) ^ words[1] ^ key[0];
        words[1] = (uint32_t)second;
        words[2] = (uint32_t)(first >> 32) ^ words[3] ^ key[1];
        words[3] = (uint32_t)first;
        key[0] += 0x9E3779B9;
        key[1] += 0xBB67AE85;
    }
    return integer(words[x[0].integer & 3]);
}

// Runs one instruction on its arguments `x`.
static nn_number execute(const job *job, const nn_program *program, const position *place,
                         nn_number *exchange, const nn_instruction *instruction, const nn_number *x)
{
    int64_t number = instruction->number.integer;
    const nn_view *const *views = program->views;
    nn_dtype argument_type = instruction->argument_count > 0
                                 ? program->instructions[instruction->arguments[0]]->type
                                 : instruction->type;
    switch (instruction->opcode) {
    case NN_INSTR_LOAD:
        return load(job, views[number], locate(job, views[number], place));
    case NN_INSTR_STORE:
        store(job, views[number], locate(job, views[number], place), x[0]);
        return x[0];
    case NN_INSTR_INDEX:
        return integer(locate(job, views[number], place));
    case NN_INSTR_CONSTANT:
        return instruction->number;
    case NN_INSTR_SCALAR:
        return job->run->scalars[number];
    case NN_INSTR_RESULT:
        return exchange[number];
    case NN_INSTR_YIELD:
        return exchange[number] = x[0];
    case NN_INSTR_FAULTED:
        return integer(job->fault->found);
    case NN_INSTR_CAST:
        return cast(x[0], argument_type, instruction->type);
    case NN_INSTR_NARROW:
        return narrow(x[0], (nn_dtype)number);
    case NN_INSTR_SELECT:
        return x[0].integer ? x[1] : x[2];
    case NN_INSTR_LDEXP:
        return real(ldexp(x[0].real, (int)x[1].integer));
    case NN_INSTR_RANDOM:
        return random_word(x);
    default:
        return combine(instruction->opcode, argument_type, x[0], x[1]);
    }
}

void interpret(const job *job, const nn_program *program, const position *place,
               nn_number *exchange)
{
    nn_number registers[MAX_INSTRUCTIONS];
    for (int32_t i = 0; i < program->instruction_count; i++) {
        const nn_instruction *instruction = program->instructions[i];
        nn_number arguments[NN_MAX_ARGUMENTS] = {0};
        for (int32_t j = 0; j < instruction->argument_count; j++)
            arguments[j] = registers[instruction->arguments[j]];
        nn_number value = execute(job, program, place, exchange, instruction, arguments);
        registers[i] = narrow(value, instruction->type);
    }
}
