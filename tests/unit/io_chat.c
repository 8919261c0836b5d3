// Chat templates: the language, its limits, and the folders that they come in.
#include "unit/io_helpers.h"

#include <jansson.h>
#include <time.h>

#define TALK                                                                                       \
    "[{\"role\": \"system\", \"content\": \"S\"}, {\"role\": \"user\", \"content\": \" U \"},"     \
    " {\"role\": \"assistant\", \"content\": \"<think>T</think>\\nA\"},"                           \
    " {\"role\": \"user\", \"content\": \"V\"}]"

static const char *rendered(nn_context *nn, const char *source)
{
    return nn_chat_render(nn_chat_parse(nn, source), "[]", false);
}

static void assert_text(nn_context *nn, const char *got, const char *want)
{
    assert_ok(nn);
    assert_string_equal(got, want);
}

// jinja2 gave the stored texts, which tests/slow/chat-templates checks.
static void constructs_render_as_in_jinja2(void **state)
{
    int count = 0;
    char *lines = read_file(DATA "chat/constructs.jsonl", NULL);
    for (char *line; (line = strsep(&lines, "\n")) && *line; count++) {
        json_t *stored = json_loads(line, 0, NULL);
        assert_text(*state,
                    rendered(*state, json_string_value(json_object_get(stored, "template"))),
                    json_string_value(json_object_get(stored, "text")));
        json_decref(stored);
    }
    assert_true(count > 20);
}

static void each_style_renders_its_prompt(void **state)
{
    static const char *const styles[][2] = {
        {"chatml", "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\n U <|im_end|>\n"
                   "<|im_start|>assistant\n<think>T</think>\nA<|im_end|>\n"
                   "<|im_start|>user\nV<|im_end|>\n<|im_start|>assistant\n"},
        {"qwen3", "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\n U <|im_end|>\n"
                  "<|im_start|>assistant\nA<|im_end|>\n<|im_start|>user\nV<|im_end|>\n"
                  "<|im_start|>assistant\n"},
        {"llama3", "<s><|start_header_id|>system<|end_header_id|>\n\nYear: 1\nS<|eot_id|>"
                   "<|start_header_id|>user<|end_header_id|>\n\nU<|eot_id|>"
                   "<|start_header_id|>assistant<|end_header_id|>\n\n<think>T</think>\nA<|eot_id|>"
                   "<|start_header_id|>user<|end_header_id|>\n\nV<|eot_id|>"
                   "<|start_header_id|>assistant<|end_header_id|>\n\n"},
        {"gemma", "<s><start_of_turn>user\nS\n\nU<end_of_turn>\n"
                  "<start_of_turn>model\n<think>T</think>\nA<end_of_turn>\n"
                  "<start_of_turn>user\nV<end_of_turn>\n<start_of_turn>model\n"},
        {"mistral", "<s>[INST]  U  [/INST] <think>T</think>\nA</s>[INST] S V [/INST]"}};
    write_text("style/tokenizer_config.json",
               "{\"bos_token\": {\"content\": \"<s>\"}, \"chat_template\": \"the file wins\","
               "\"model_max_length\": 1000000000000000019884624838656}");
    write_text("style/special_tokens_map.json", "{\"eos_token\": \"</s>\"}");
    for (size_t i = 0; i < sizeof styles / sizeof *styles; i++) {
        write_text("style/chat_template.jinja",
                   read_file(formatted(DATA "chat/%s.jinja", styles[i][0]), NULL));
        nn_chat *chat = nn_chat_read(*state, temporary_path("style"));
        assert_text(*state,
                    nn_chat_render(chat, "{\"today\": \"1\", \"messages\": " TALK "}", true),
                    styles[i][1]);
    }
}

static void tools_choose_among_named_templates(void **state)
{
    write_text("named/tokenizer_config.json",
               "\xEF\xBB\xBF{\"chat_template\": [{\"name\": \"rag\", \"template\": \"{% x %}\"},"
               "{\"name\": \"tool_use\", \"template\": \"{{ tools }}\"},"
               "{\"name\": \"default\", \"template\": \"plain\"}]}");
    nn_chat *chat = nn_chat_read(*state, temporary_path("named"));
    assert_text(*state, nn_chat_render(chat, "[]", false), "plain");
    assert_text(*state, nn_chat_render(chat, "{\"messages\": [], \"tools\": [1]}", false), "[1]");
    assert_null(nn_chat_render(chat, "{}", false));
    assert_error(*state, NN_ERROR_ARGUMENT, "no list of \"messages\"");
}

static void a_folder_may_have_no_template(void **state)
{
    write_text("base/tokenizer_config.json", "{\"chat_template\": null}");
    nn_chat *chat = nn_chat_read(*state, temporary_path("base"));
    assert_non_null(chat);
    assert_false(nn_chat_has_template(chat));
    assert_null(nn_chat_render(chat, "[]", false));
    assert_error(*state, NN_ERROR_ARGUMENT, "no default chat template");
    assert_null(nn_chat_read(*state, temporary_path("absent")));
    assert_error(*state, NN_ERROR_FILE, "absent");
}

static void the_date_is_todays(void **state)
{
    int before = localtime(&(time_t){time(NULL)})->tm_year + 1900;
    long year = strtol(rendered(*state, "{{ strftime_now('%Y') }}"), NULL, 10);
    assert_in_range(year, before, localtime(&(time_t){time(NULL)})->tm_year + 1900);
}

static void faults_and_limits_are_named_with_their_line(void **state)
{
    static const struct {
        const char *source;
        nn_status code;
        const char *complaint;
    } cases[] = {
        {"{% include 'a' %}", NN_ERROR_UNSUPPORTED, "the tag \"include\""},
        {"{{ 1 | wordwrap }}", NN_ERROR_UNSUPPORTED, "the filter \"wordwrap\""},
        {"{{ 1 is escaped }}", NN_ERROR_UNSUPPORTED, "the test \"escaped\""},
        {"{{ 'a'.zfill(2) }}", NN_ERROR_UNSUPPORTED, "the method \"zfill\""},
        {"{{ lipsum() }}", NN_ERROR_UNSUPPORTED, "the function \"lipsum\""},
        {"{{ [] | join(attribute='a') }}", NN_ERROR_UNSUPPORTED, "an argument of \"join\""},
        {"{{ raise_exception('No.') }}", NN_ERROR_ARGUMENT, "the template says: No."},
        {"{{ a.b }}", NN_ERROR_FORMAT, "\"a\" is undefined"},
        {"{{ 'a' + none }}", NN_ERROR_FORMAT, "a string and none"},
        {"{{ 1 // 0 }}", NN_ERROR_FORMAT, "division by zero"},
        {"{% if 1 %}", NN_ERROR_FORMAT, "\"endif\""},
        {"{% for a in b %}{% endif %}", NN_ERROR_FORMAT, "\"endfor\""},
        {"{{ 'a }}", NN_ERROR_FORMAT, "no closing quote"},
        {"{% break %}", NN_ERROR_FORMAT, "outside a loop"},
        {"{{ 2 ** 64 }}", NN_ERROR_UNSUPPORTED, "64 bits"},
        {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", NN_ERROR_UNSUPPORTED, "400 deep"},
        {"{% set n = namespace() %}{% set n.a = [n] %}", NN_ERROR_UNSUPPORTED,
         "a namespace inside"},
        {"{% set n = namespace(a=1) %}{% for i in range(999) %}{% set n.a = [n.a] %}{% endfor %}",
         NN_ERROR_UNSUPPORTED, "100 deep"},
        {"{{ 'a' * 10000 * 10000 }}", NN_ERROR_UNSUPPORTED, "64 MiB"},
        {"{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
         NN_ERROR_UNSUPPORTED, "steps"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_null(rendered(*state, formatted("one\r\n{# two #}\n%s", cases[i].source)));
        assert_error(*state, cases[i].code, "line 3", cases[i].complaint);
    }
    char nested[1000] = "{{";
    memset(nested + 2, '(', sizeof nested - 3);
    assert_null(rendered(*state, nested));
    assert_error(*state, NN_ERROR_UNSUPPORTED, "100 deep");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(constructs_render_as_in_jinja2),
        CONTEXT_TEST(each_style_renders_its_prompt),
        CONTEXT_TEST(tools_choose_among_named_templates),
        CONTEXT_TEST(a_folder_may_have_no_template),
        CONTEXT_TEST(the_date_is_todays),
        CONTEXT_TEST(faults_and_limits_are_named_with_their_line),
    };
    return RUN_TESTS(tests);
}
