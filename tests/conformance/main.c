// nnconform: says whether a backend is right. This file chooses the cases, and reports on them.
#include "common/options.h"
#include "families.h"
#include "harness/suite.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// About 5 cases: where each new kernel takes a compiler most of a second, --quick has time for
// those.
enum { QUICK_SAMPLE = 4000, MAX_SKIP_REASONS = 64 };

typedef struct options {
    suite_options suite;
    const char *filter;
    const char *except; // or NULL
    case_size largest;
    int64_t sample;
    const char *draw; // picks the sample
    uint64_t shard;
    uint64_t shards;
    bool quick;
    bool stop;
    bool list;
    bool verbose;
    bool json;
} options;

typedef struct tally {
    int counts[3]; // by verdict
    int reason_count;
    char *skip_reasons[MAX_SKIP_REASONS];
    int skip_counts[MAX_SKIP_REASONS];
} tally;

// ---- Options ------------------------------------------------------------------------------------

static void parse_shard(options *self, const char *text)
{
    char *rest = NULL;
    long shard = strtol(text, &rest, 10);
    long shards = *rest == '/' ? strtol(rest + 1, &rest, 10) : 0;
    if (*rest || shard < 1 || shard > shards)
        tool_usage_error("--shard takes I/N, with I from 1 to N, not \"%s\"", text);
    self->shard = (uint64_t)shard;
    self->shards = (uint64_t)shards;
}

static options parse_options(int count, char **arguments)
{
    options self = {.filter = "", .draw = ""};
    const char *shard = "1/1";
    int64_t seed = 1;
    bool small = false;
    const tool_option known[] = {
        {"filter", "TEXT", "only the cases whose name holds TEXT", .text = &self.filter},
        {"except", "TEXT", "leave out the cases whose name holds TEXT", .text = &self.except},
        {"quick", NULL, "a few cases for each kernel, and a seeded sample", .flag = &self.quick},
        {"sample", "N", "those few, and one case in N", .integer = &self.sample, .minimum = 1},
        {"draw", "TEXT", "another sample for each TEXT, with the same inputs", .text = &self.draw},
        {"small", NULL, "leave out the large shapes", .flag = &small},
        {"tiny", NULL, "only tiny shapes, and no arena: for memory checkers",
         .flag = &self.suite.separate_buffers},
        {"shard", "I/N", "only part I of N, counted from 1", .text = &shard},
        {"seed", "N", "of the random inputs and graphs; default 1", .integer = &seed},
        {"stop", NULL, "stop at the first failure", .flag = &self.stop},
        {"list", NULL, "print the names of the cases, and run none", .flag = &self.list},
        {"verbose", NULL, "print each case's name before it runs", .flag = &self.verbose},
        {"json", NULL, "print a JSON object a line; the last has the totals", .flag = &self.json},
        {0}};
    const tool_description tool = {
        "nnconform", "[BACKEND | path/to/plugin.so]",
        "check a backend against references computed on the host", known,
        "The default backend is NN_BACKEND. The exit status is 0 if no case failed, 1 if one did,\n"
        "and 2 if none could be run.\n"};
    count = tool_parse(&tool, count, arguments);
    if (count > 1)
        tool_usage_error("one backend at a time; unexpected \"%s\"", arguments[2]);
    parse_shard(&self, shard);
    self.suite.backend = count ? arguments[1] : getenv("NN_BACKEND");
    self.suite.seed = (uint64_t)seed;
    self.sample = self.sample ? self.sample : self.quick ? QUICK_SAMPLE : 1;
    self.largest = self.suite.separate_buffers ? CASE_TINY
                   : small || self.quick       ? CASE_SMALL
                                               : CASE_LARGE;
    return self;
}

// One of each N neighbours in the list, so that every family and every op gets its share.
static bool is_sampled(const options *self, int64_t position)
{
    uint64_t seed = case_seed("sample", ~self->suite.seed) + (uint64_t)(position / self->sample);
    return case_seed(self->draw, seed) % (uint64_t)self->sample ==
           (uint64_t)(position % self->sample);
}

// Shards are dealt by op and call, so that cases which need the same kernels stay together.
static bool is_chosen(const options *self, const test_case *item, int64_t position)
{
    if (item->size > self->largest || !strstr(item->name, self->filter) ||
        (self->except && strstr(item->name, self->except)))
        return false;
    if (case_seed(item->text ? item->text : item->name, 0) % self->shards != self->shard - 1)
        return false;
    return item->essential || is_sampled(self, position);
}

// ---- Reports ------------------------------------------------------------------------------------

static void print_json_field(FILE *out, const char *before, const char *name, const char *text)
{
    fprintf(out, "%s\"%s\": \"", before, name);
    for (; *text; text++) {
        if (*text == '"' || *text == '\\' || (unsigned char)*text < ' ')
            fprintf(out, "\\u%04x", *text);
        else
            fputc(*text, out);
    }
    fputc('"', out);
}

static void write_repeat_command(FILE *out, const options *self, const test_case *item)
{
    static const char *const variables[] = {"NN_PLUGIN_PATH", "NN_CPU_ISA", "NN_CPU_BF16",
                                            "NN_THREADS"};
    for (int i = 0; i < COUNT(variables); i++)
        if (getenv(variables[i]))
            fprintf(out, "%s='%s' ", variables[i], getenv(variables[i]));
    fprintf(out, "%s%s --seed %" PRIu64 " --filter '%s'", program_invocation_name,
            self->suite.separate_buffers ? " --tiny" : "", self->suite.seed, item->name);
    if (self->suite.backend)
        fprintf(out, " '%s'", self->suite.backend);
}

static void report_case(FILE *out, const options *self, const test_case *item, verdict result)
{
    char command[4096] = "";
    FILE *text = fmemopen(command, sizeof command - 1, "w");
    if (text) {
        write_repeat_command(text, self, item);
        fclose(text);
    }
    if (self->json) {
        print_json_field(out, "{", "case", item->name);
        print_json_field(out, ", ", "result", result == FAILED ? "failed" : "skipped");
        print_json_field(out, ", ", "reason", verdict_reason());
        print_json_field(out, ", ", "repeat", command);
        fputs("}\n", out);
    } else if (result == FAILED) {
        fprintf(out, "FAILED %s\n    %s\n    %s\n", item->name, verdict_reason(), command);
    }
}

static void count_skip(tally *totals, const char *reason)
{
    int i = 0;
    while (i < totals->reason_count && strcmp(totals->skip_reasons[i], reason) != 0)
        i++;
    if (i == totals->reason_count) {
        if (i == MAX_SKIP_REASONS || !(totals->skip_reasons[i] = strdup(reason)))
            return;
        totals->reason_count++;
    }
    totals->skip_counts[i]++;
}

static void report_totals(FILE *out, const options *self, tally *totals)
{
    for (int i = 0; i < totals->reason_count; i++) {
        if (!self->json)
            fprintf(out, "skipped %d: %s\n", totals->skip_counts[i], totals->skip_reasons[i]);
        free(totals->skip_reasons[i]);
    }
    fprintf(out,
            self->json ? "{\"passed\": %d, \"failed\": %d, \"skipped\": %d}\n"
                       : "%d passed, %d failed, %d skipped\n",
            totals->counts[PASSED], totals->counts[FAILED], totals->counts[SKIPPED]);
}

// ---- Running ------------------------------------------------------------------------------------

// cmocka prints several lines for each case to stdout. The report gets that stream for itself.
static FILE *take_over_stdout(void)
{
    int descriptor = dup(STDOUT_FILENO);
    FILE *out = descriptor >= 0 ? fdopen(descriptor, "w") : NULL;
    if (!out || !freopen("/dev/null", "w", stdout)) {
        perror("nnconform: stdout");
        exit(2);
    }
    setvbuf(out, NULL, _IOLBF, 0);
    return out;
}

static int run_cases(const options *self, const test_case *cases, int count)
{
    // Or PoCL compiles each kernel twice, which is most of a run's time.
    setenv("POCL_WORK_GROUP_SPECIALIZATION", "0", false);
    setenv("POCL_WORK_GROUP_METHOD", "loops", false);
    if (!suite_open(&self->suite)) {
        fprintf(stderr, "nnconform: %s\n", verdict_reason());
        suite_close();
        return 2;
    }
    FILE *out = take_over_stdout();
    if (!self->json)
        fprintf(out, "%s (%s), seed %" PRIu64 "\n", nn_context_device_id(context(USUAL)),
                nn_context_device_name(context(USUAL)), self->suite.seed);
    tally totals = {0};
    for (const test_case *item = cases; item < cases + count; item++) {
        if (!is_chosen(self, item, item - cases))
            continue;
        if (self->verbose)
            fprintf(self->json ? stderr : out, "%s\n", item->name);
        verdict result = run_case(item);
        totals.counts[result]++;
        if (result != PASSED)
            report_case(out, self, item, result);
        if (result == SKIPPED)
            count_skip(&totals, verdict_reason());
        if (result == FAILED && self->stop)
            break;
    }
    suite_close();
    report_totals(out, self, &totals);
    return fclose(out) != 0 ? 2 : totals.counts[FAILED] > 0;
}

int main(int argument_count, char **arguments)
{
    options self = parse_options(argument_count, arguments);
#define ADD_FAMILY(name) add_##name##_cases();
    FAMILIES(ADD_FAMILY)

    int count = 0;
    const test_case *cases = all_cases(&count);
    int chosen = 0;
    for (const test_case *item = cases; item < cases + count; item++) {
        if (!is_chosen(&self, item, item - cases))
            continue;
        chosen++;
        if (self.list)
            puts(item->name);
    }
    if (chosen == 0)
        tool_usage_error("the options leave no case; the filter is \"%s\"", self.filter);
    return self.list ? 0 : run_cases(&self, cases, count);
}
