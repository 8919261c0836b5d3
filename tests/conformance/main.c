// nnconform: says whether a backend is right. This file chooses the cases, and reports on them.
#include "families.h"
#include "harness/suite.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
    "Usage: nnconform [OPTION]... [BACKEND | path/to/plugin.so]\n"
    "Checks a backend against references computed on the host. The default is NN_BACKEND.\n"
    "Exits with 0 if no case failed, 1 if one did, and 2 if none could be run.\n"
    "\n"
    "  --filter TEXT  only the cases whose name holds TEXT\n"
    "  --quick        a few cases for each kernel, and a seeded sample of the others\n"
    "  --sample N     one case in N, chosen by the seed, and those of --quick\n"
    "  --tiny         only tiny shapes, and a buffer for each tensor: for memory checkers\n"
    "  --small        leave out the large shapes\n"
    "  --slow         also the cases that take gigabytes\n"
    "  --shard I/N    only part I of N, counted from 1\n"
    "  --seed N       other random inputs (default 1)\n"
    "  --stop         stop at the first failure\n"
    "  --list         print the names of the cases, and run none\n"
    "  --verbose      print each case's name before it runs\n"
    "  --json         print a JSON object a line; the last has the totals\n"
    "  --help         print this\n";

// About 20 cases: where each new kernel takes a compiler half a second, --quick has time for those.
enum { QUICK_SAMPLE = 800, MAX_SKIP_REASONS = 64 };

typedef struct options {
    suite_options suite;
    const char *filter;
    case_size largest;
    bool quick;
    uint64_t sample;
    uint64_t shard;
    uint64_t shards;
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

static _Noreturn void reject(const char *problem, const char *text)
{
    fprintf(stderr, "nnconform: %s \"%s\" (see --help)\n", problem, text);
    exit(2);
}

// Reads a whole number, at least `least`, that ends at the character `end`.
static uint64_t parse_number(const char *text, uint64_t least, char end)
{
    char *rest = NULL;
    uint64_t number = strtoull(text, &rest, 10);
    if (*text < '0' || *text > '9' || *rest != end || number < least)
        reject(end ? "expected I/N, not" : "not a number that fits here:", text);
    return number;
}

static void apply_option(options *self, int letter, const char *value)
{
    switch (letter) {
    case 'f':
        self->filter = value;
        break;
    case 'q':
        self->quick = true;
        self->sample = QUICK_SAMPLE;
        break;
    case 'n':
        self->sample = parse_number(value, 1, '\0');
        break;
    case 't':
        self->largest = CASE_TINY;
        self->suite.separate_buffers = true;
        break;
    case 'm':
    case 'w':
        self->largest = letter == 'm' ? CASE_SMALL : CASE_SLOW;
        break;
    case 'p':
        self->shard = parse_number(value, 1, '/');
        self->shards = parse_number(strchr(value, '/') + 1, self->shard, '\0');
        break;
    case 's':
        self->suite.seed = parse_number(value, 0, '\0');
        break;
    case 'h':
        fputs(usage, stdout);
        exit(0);
    case '?': // getopt has said what is wrong
        exit(2);
    default:
        self->stop |= letter == 'x';
        self->list |= letter == 'l';
        self->verbose |= letter == 'v';
        self->json |= letter == 'j';
    }
}

static options parse_options(int count, char **arguments)
{
    static const struct option known[] = {{"filter", 1, NULL, 'f'},  {"quick", 0, NULL, 'q'},
                                          {"sample", 1, NULL, 'n'},  {"tiny", 0, NULL, 't'},
                                          {"small", 0, NULL, 'm'},   {"slow", 0, NULL, 'w'},
                                          {"shard", 1, NULL, 'p'},   {"seed", 1, NULL, 's'},
                                          {"stop", 0, NULL, 'x'},    {"list", 0, NULL, 'l'},
                                          {"verbose", 0, NULL, 'v'}, {"json", 0, NULL, 'j'},
                                          {"help", 0, NULL, 'h'},    {0}};
    options self = {
        .suite.seed = 1, .filter = "", .largest = CASE_LARGE, .sample = 1, .shard = 1, .shards = 1};
    for (int letter; (letter = getopt_long(count, arguments, "h", known, NULL)) != -1;)
        apply_option(&self, letter, optarg);
    if (optind + 1 < count)
        reject("one backend at a time; unexpected", arguments[optind + 1]);
    self.suite.backend = optind < count ? arguments[optind] : getenv("NN_BACKEND");
    return self;
}

// Shards are dealt by op and call, so that cases which need the same kernels stay together.
static bool is_chosen(const options *self, const test_case *item)
{
    if (item->size > self->largest || !strstr(item->name, self->filter))
        return false;
    if (case_seed(item->text ? item->text : item->name, 0) % self->shards != self->shard - 1)
        return false;
    if (item->essential)
        return true;
    return case_seed(item->name, ~self->suite.seed) % self->sample == 0 &&
           !(self->quick && item->size >= CASE_LARGE);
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
    static const char *const variables[] = {"NN_PLUGIN_PATH", "NN_CPU_ISA", "NN_THREADS"};
    for (int i = 0; i < COUNT(variables); i++)
        if (getenv(variables[i]))
            fprintf(out, "%s='%s' ", variables[i], getenv(variables[i]));
    fprintf(out, "%s%s%s --seed %" PRIu64 " --filter '%s'", program_invocation_name,
            item->size == CASE_SLOW ? " --slow" : "", self->suite.separate_buffers ? " --tiny" : "",
            self->suite.seed, item->name);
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
        if (!is_chosen(self, item))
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
        if (!is_chosen(&self, item))
            continue;
        chosen++;
        if (self.list)
            puts(item->name);
    }
    if (chosen == 0)
        reject("the options leave no case; the filter is", self.filter);
    return self.list ? 0 : run_cases(&self, cases, count);
}
