// Brings a record's messages, as programs export them, into the form that chat templates expect.
#include "fit/corpus/corpus.h"

#include <stdlib.h>

// Each answer is found by rendering the conversation again, so the time grows with the square.
enum { MOST_MESSAGES = 1000 };

// An export from a table gives every object every key, and templates test only for the key.
static void drop_nulls(json_t *object)
{
    const char *name;
    json_t *member;
    void *next;
    json_object_foreach_safe(object, next, name, member) if (json_is_null(member))
        json_object_del(object, name);
}

// Tools and the arguments of their calls are often saved as JSON inside a string.
static bool unquote_member(const reporter *to, json_t *object, const char *name)
{
    span text = string_span(json_object_get(object, name));
    json_t *value = text.length ? parse_json(QUIETLY, text, name) : NULL;
    return !value || json_object_set_new(object, name, value) == 0 || OUT_OF_MEMORY(to);
}

static json_t *text_of_part(const reporter *to, json_t *part, size_t number)
{
    json_t *text = json_is_string(part) ? part : json_object_get(part, "text");
    const char *type = json_string_value(json_object_get(part, "type"));
    if (json_is_string(text) && (!type || has_suffix(type, "text")))
        return text;
    report(to, NN_ERROR_UNSUPPORTED, "message %zu has a part that is not text%s%.40s", number,
           type ? ": " : "", type ? type : "");
    return NULL;
}

static bool join_parts(const reporter *to, json_t *message, json_t *parts, size_t number)
{
    size_t length = 0;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        json_t *text = text_of_part(to, json_array_get(parts, i), number);
        if (!text)
            return false;
        length += json_string_length(text);
    }
    char *joined = allocate(to, length, 1), *end = joined;
    if (!joined)
        return false;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        span text = string_span(text_of_part(to, json_array_get(parts, i), number));
        end = mempcpy(end, text.text, text.length);
    }
    bool good = json_object_set_new(message, "content", json_stringn(joined, length)) == 0;
    free(joined);
    return good || OUT_OF_MEMORY(to);
}

static bool tidy_calls(const reporter *to, json_t *message)
{
    json_t *calls = json_object_get(message, "tool_calls");
    if (json_is_array(calls) && !json_array_size(calls))
        return json_object_del(message, "tool_calls") == 0;
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *call = json_array_get(calls, i), *function = member_unless_null(call, "function");
        if (!unquote_member(to, function ? function : call, "arguments"))
            return false;
    }
    return true;
}

// A role that is misspelt would silently lose its message, or its place in the loss.
static bool check_role(const reporter *to, const json_t *message, size_t number)
{
    static const char *const roles[] = {"system",  "user",     "assistant",   "tool",
                                        "ipython", "function", "observation", "developer"};
    const json_t *role = json_object_get(message, "role");
    if (!json_is_string(role))
        return BAD_FILE(to, "message %zu has no \"role\"", number);
    for (int32_t i = 0; i < COUNT_OF(roles); i++)
        if (has_role(message, roles[i]))
            return true;
    return BAD_FILE(to,
                    "message %zu has the role \"%.*s\": expected \"system\", \"user\", "
                    "\"assistant\" or \"tool\"",
                    number, SHOWN(string_span(role)));
}

static bool tidy_message(const reporter *to, json_t *message, size_t number)
{
    drop_nulls(message);
    if (!check_role(to, message, number) || !tidy_calls(to, message))
        return false;
    json_t *content = json_object_get(message, "content");
    bool from_tool = has_role(message, "tool") || has_role(message, "ipython");
    bool is_result = from_tool && content && !text_of_part(QUIETLY, json_array_get(content, 0), 0);
    if (json_is_string(content) || is_result)
        return true;
    if (json_is_array(content) || (!content && json_object_get(message, "tool_calls")))
        return join_parts(to, message, content, number);
    return BAD_FILE(to,
                    content ? "the \"content\" of message %zu is not text"
                            : "message %zu has no \"content\"",
                    number);
}

// The member is a list of messages; or, if there is a `role` for it, one message's text.
static bool add_messages(const reporter *to, json_t *messages, json_t *record, const char *name,
                         const char *role)
{
    json_t *given = json_object_get(record, name);
    int failed;
    if (json_is_array(given))
        failed = json_array_extend(messages, given);
    else if (role && json_is_string(given))
        failed =
            json_array_append_new(messages, json_pack("{ss sO}", "role", role, "content", given));
    else
        return BAD_FILE(to, "\"%s\" is not %sa list of messages", name, role ? "a string or " : "");
    return !failed || OUT_OF_MEMORY(to);
}

static bool gather_messages(const reporter *to, json_t *messages, json_t *record,
                            size_t *first_answer)
{
    if (!unquote_member(to, record, "messages"))
        return false;
    if (member_unless_null(record, "messages"))
        return add_messages(to, messages, record, "messages", NULL);
    if (!add_messages(to, messages, record, "prompt", "user"))
        return false;
    *first_answer = json_array_size(messages);
    return add_messages(to, messages, record, "completion", "assistant");
}

// Some formats keep the system's message beside the others.
static bool add_system_message(const reporter *to, json_t *messages, json_t *record,
                               size_t *first_answer)
{
    json_t *system = json_object_get(record, "system");
    if (!json_string_length(system) || has_role(json_array_get(messages, 0), "system"))
        return true;
    ++*first_answer;
    json_t *message = json_pack("{ss sO}", "role", "system", "content", system);
    return json_array_insert_new(messages, 0, message) == 0 || OUT_OF_MEMORY(to);
}

static bool take_variables(const reporter *to, json_t *conversation, json_t *record)
{
    static const char *const lists[] = {"tools", "documents"};
    for (int32_t i = 0; i < COUNT_OF(lists); i++) {
        if (!unquote_member(to, record, lists[i]))
            return false;
        json_t *list = member_unless_null(record, lists[i]);
        if (list && !json_is_array(list) && (!json_is_string(list) || json_string_length(list)))
            return BAD_FILE(to, "\"%s\" is not a list", lists[i]);
        if (json_array_size(list) && json_object_set(conversation, lists[i], list) != 0)
            return OUT_OF_MEMORY(to);
    }
    json_t *others = member_unless_null(record, "chat_template_kwargs");
    if (others && !json_is_object(others))
        return BAD_FILE(to, "\"chat_template_kwargs\" is not an object");
    return !others || json_object_update_missing(conversation, others) == 0 || OUT_OF_MEMORY(to);
}

json_t *conversation_of(const reporter *to, json_t *record, size_t *first_answer)
{
    json_t *conversation = json_pack("{s[]}", "messages");
    json_t *messages = json_object_get(conversation, "messages");
    bool good =
        (conversation || OUT_OF_MEMORY(to)) && gather_messages(to, messages, record, first_answer);
    if (good && json_array_size(messages) > MOST_MESSAGES)
        good = FAIL(to, NN_ERROR_UNSUPPORTED, "has %zu messages, and at most %d are possible",
                    json_array_size(messages), MOST_MESSAGES);
    for (size_t i = 0; good && i < json_array_size(messages); i++)
        good = tidy_message(to, json_array_get(messages, i), i + 1);
    if (good && add_system_message(to, messages, record, first_answer) &&
        take_variables(to, conversation, record))
        return conversation;
    json_decref(conversation);
    return NULL;
}
