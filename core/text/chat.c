// Finds a folder's chat templates, and gives them the variables that transformers does.
#include "text/chat.h"

#include "formats/support/object.h"
#include "formats/support/spool.h"
#include "text/jinja/jinja.h"

#include <stdlib.h>
#include <sys/stat.h>

// Of a folder's named templates, transformers picks only these by itself.
enum { DEFAULT_TEMPLATE, TOOL_TEMPLATE, TEMPLATE_COUNT };
static const char *const template_names[TEMPLATE_COUNT] = {"default", "tool_use"};

typedef struct chat_template {
    char *origin; // for messages
    json_t *source;
    jinja_template *parsed; // once it was needed
} chat_template;

struct nn_chat {
    reporter to;
    chat_template templates[TEMPLATE_COUNT];
    json_t *special_tokens; // spellings by name
    json_t *rendered;
};

static void forget_template(chat_template *template)
{
    free(template->origin);
    json_decref(template->source);
    jinja_free(template->parsed);
    *template = (chat_template){0};
}

static void free_chat(void *object)
{
    nn_chat *chat = object;
    for (int i = 0; i < TEMPLATE_COUNT; i++)
        forget_template(&chat->templates[i]);
    json_decref(chat->special_tokens);
    json_decref(chat->rendered);
}

static nn_chat *create_chat(nn_context *nn, const char *subject)
{
    nn_chat *chat = object_create(nn, subject, sizeof *chat, free_chat);
    if (chat && !(chat->special_tokens = json_object()))
        report(&chat->to, NN_ERROR_MEMORY, "out of memory");
    return object_give_to_context(chat);
}

static bool set_template(nn_chat *chat, int which, const char *origin, span source)
{
    chat_template *template = &chat->templates[which];
    forget_template(template);
    template->origin = copy_text(&chat->to, origin);
    template->source = json_stringn_nocheck(source.text, source.length);
    return template->origin && (template->source || OUT_OF_MEMORY(&chat->to));
}

// ---- Folders ------------------------------------------------------------------------------------

// A token is its spelling, or an object with that as its "content".
static bool take_special_tokens(nn_chat *chat, json_t *settings)
{
    const char *name;
    json_t *token;
    json_object_foreach(settings, name, token)
    {
        json_t *spelling = json_is_object(token) ? json_object_get(token, "content") : token;
        if (has_suffix(name, "_token") && json_is_string(spelling) &&
            json_object_set(chat->special_tokens, name, spelling) != 0)
            return OUT_OF_MEMORY(&chat->to);
    }
    return true;
}

static bool take_templates(nn_chat *chat, const reporter *file, json_t *listed)
{
    if (!listed || json_is_null(listed))
        return true;
    if (!json_is_string(listed) && !json_is_array(listed))
        return BAD_FILE(file, "\"chat_template\" is neither text nor a list");
    char *origin = format_text(file, "the chat template in %s", file->subject);
    bool good = origin && (!json_is_string(listed) ||
                           set_template(chat, DEFAULT_TEMPLATE, origin, string_span(listed)));
    for (size_t i = 0; good && i < json_array_size(listed); i++) {
        const char *name, *source;
        if (json_unpack(json_array_get(listed, i), "{ss ss}", "name", &name, "template", &source))
            good = BAD_FILE(file, "chat template %zu lacks a \"name\" or a \"template\"", i + 1);
        for (int k = 0; good && k < TEMPLATE_COUNT; k++)
            good = strcmp(name, template_names[k]) != 0 ||
                   set_template(chat, k, origin, span_of(source));
    }
    free(origin);
    return good;
}

static bool take_settings(nn_chat *chat, const reporter *file, span text)
{
    take_start(&text, "\xEF\xBB\xBF");
    json_t *settings = parse_json_settings(file, text, "it");
    bool good = settings && take_special_tokens(chat, settings) &&
                take_special_tokens(chat, json_object_get(settings, "extra_special_tokens")) &&
                take_templates(chat, file, json_object_get(settings, "chat_template"));
    json_decref(settings);
    return good;
}

// `which` is the template that the file holds, or -1 for settings. The file need not exist.
static bool read_part(nn_chat *chat, const char *name, int which)
{
    char *path = path_inside(&chat->to, chat->to.subject, name);
    reporter to = {.nn = chat->to.nn, .subject = path};
    spool file = {0};
    bool good = path != NULL;
    if (good && lstat(path, &(struct stat){0}) == 0 &&
        (good = spool_open_loaded(&to, path, &file))) {
        span text = {file.bytes ? (const char *)file.memory : "", file.bytes};
        good = which < 0 ? take_settings(chat, &to, text) : set_template(chat, which, path, text);
    }
    spool_close(&file);
    free(path);
    return good;
}

static bool read_folder(nn_chat *chat)
{
    struct stat about;
    if (stat(chat->to.subject, &about) != 0)
        return FAIL_SYSTEM(&chat->to, "open it");
    if (!S_ISDIR(about.st_mode))
        return BAD_ARGUMENT(&chat->to, "is not a folder");
    // The later ones win.
    return read_part(chat, "special_tokens_map.json", -1) &&
           read_part(chat, "chat_template.json", -1) &&
           read_part(chat, "tokenizer_config.json", -1) &&
           read_part(chat, "chat_template.jinja", DEFAULT_TEMPLATE) &&
           read_part(chat, "additional_chat_templates/tool_use.jinja", TOOL_TEMPLATE);
}

static nn_chat *unless_failed(nn_chat *chat, bool good)
{
    if (!good)
        nn_chat_destroy(chat);
    return good ? chat : NULL;
}

nn_chat *nn_chat_read(nn_context *nn, const char *folder)
{
    nn_chat *chat = create_chat(nn, folder ? folder : __func__);
    return unless_failed(
        chat, chat && (folder ? read_folder(chat) : BAD_ARGUMENT(&chat->to, "the folder is NULL")));
}

nn_chat *nn_chat_parse(nn_context *nn, const char *source)
{
    nn_chat *chat = create_chat(nn, "chat");
    return unless_failed(
        chat, chat && (source ? set_template(chat, DEFAULT_TEMPLATE, "template", span_of(source))
                              : BAD_ARGUMENT(&chat->to, "the template is NULL")));
}

bool nn_chat_has_template(const nn_chat *chat)
{
    return chat &&
           (chat->templates[DEFAULT_TEMPLATE].source || chat->templates[TOOL_TEMPLATE].source);
}

void nn_chat_destroy(nn_chat *chat)
{
    object_destroy(chat);
}

// ---- Rendering ----------------------------------------------------------------------------------

static json_t *variables_for(const nn_chat *chat, json_t *conversation, bool open_answer)
{
    json_t *variables = json_pack("{sn sn}", "tools", "documents");
    if (json_object_update(variables, chat->special_tokens) == 0 &&
        json_object_update(variables, conversation) == 0)
        return json_with_member(variables, "add_generation_prompt", json_boolean(open_answer));
    json_decref(variables);
    return NULL;
}

json_t *chat_render(const reporter *to, nn_chat *chat, json_t *conversation, bool open_answer)
{
    json_t *tools = json_object_get(conversation, "tools");
    bool for_tools = tools && !json_is_null(tools) && chat->templates[TOOL_TEMPLATE].source;
    chat_template *template = &chat->templates[for_tools ? TOOL_TEMPLATE : DEFAULT_TEMPLATE];
    if (!template->source) {
        report(to, NN_ERROR_ARGUMENT, "the model has no default chat template");
        return NULL;
    }
    error_state failure;
    error_clear(&failure);
    reporter inside = {.subject = template->origin, .held = &failure};
    if (!template->parsed)
        template->parsed = jinja_parse(&inside, string_span(template->source));
    json_t *variables = variables_for(chat, conversation, open_answer);
    json_t *text = NULL;
    if (template->parsed && (variables || OUT_OF_MEMORY(&inside)))
        text = jinja_render(&inside, template->parsed, variables);
    json_decref(variables);
    if (!text)
        report(to, failure.code, "%s", failure.message);
    return text;
}

// Sets `rendered`, and returns the conversation, which the caller frees. NULL on failure.
static json_t *render_text(nn_chat *chat, const char *text, bool open_answer)
{
    if (!chat || nn_failed(chat->to.nn))
        return NULL;
    json_t *conversation = parse_json(&chat->to, span_of(text ? text : ""), "the conversation");
    if (json_is_array(conversation) &&
        !(conversation = json_pack("{so}", "messages", conversation)))
        report(&chat->to, NN_ERROR_MEMORY, "out of memory");
    json_decref(chat->rendered);
    chat->rendered = NULL;
    if (json_is_array(json_object_get(conversation, "messages")))
        chat->rendered = chat_render(&chat->to, chat, conversation, open_answer);
    else
        report(&chat->to, NN_ERROR_ARGUMENT, "the conversation has no list of \"messages\"");
    if (chat->rendered)
        return conversation;
    json_decref(conversation);
    return NULL;
}

const char *nn_chat_render(nn_chat *chat, const char *conversation, bool open_answer)
{
    json_t *parsed = render_text(chat, conversation, open_answer);
    const char *text = parsed ? json_string_value(chat->rendered) : NULL;
    json_decref(parsed);
    return text;
}

nn_status nn_chat_encode(nn_chat *chat, nn_tokenizer *tokenizer, const char *conversation,
                         bool open_answer, nn_tokens *tokens, size_t size)
{
    json_t *parsed = render_text(chat, conversation, open_answer);
    chat_encoder encoder = {0};
    nn_tokens result = {0};
    if (parsed && chat_encoder_open(&chat->to, &encoder, tokenizer))
        chat_encode(&chat->to, &encoder, chat, parsed, open_answer, string_span(chat->rendered),
                    &result);
    sized_write(tokens, size, &result, sizeof result);
    chat_encoder_close(&encoder);
    json_decref(parsed);
    return STATUS_OF(chat);
}
