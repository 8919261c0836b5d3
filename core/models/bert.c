// BERT (Devlin et al., 2018), with RoBERTa, XLM-R and DistilBERT: learned positions, a layer norm
// after each branch, and a head on the first token.
#include "models/attention.h"
#include "models/classifier.h"

// What a family calls its modules, and then its settings.
typedef struct spelling {
    const char *blocks, *query, *key, *value, *output, *attention_norm, *up, *down, *output_norm;
    const char *width, *depth, *heads, *hidden, *activation, *dropout, *attention_dropout;
} spelling;

static const spelling bert_spelling = {.blocks = "encoder.layer",
                                       .query = "self.query",
                                       .key = "self.key",
                                       .value = "self.value",
                                       .output = "output.dense",
                                       .attention_norm = "attention.output.LayerNorm",
                                       .up = "intermediate.dense",
                                       .down = "output.dense",
                                       .output_norm = "output.LayerNorm",
                                       .width = "hidden_size",
                                       .depth = "num_hidden_layers",
                                       .heads = "num_attention_heads",
                                       .hidden = "intermediate_size",
                                       .activation = "hidden_act",
                                       .dropout = "hidden_dropout_prob",
                                       .attention_dropout = "attention_probs_dropout_prob"};

static const spelling distilbert_spelling = {.blocks = "transformer.layer",
                                             .query = "q_lin",
                                             .key = "k_lin",
                                             .value = "v_lin",
                                             .output = "out_lin",
                                             .attention_norm = "sa_layer_norm",
                                             .up = "ffn.lin1",
                                             .down = "ffn.lin2",
                                             .output_norm = "output_layer_norm",
                                             .width = "dim",
                                             .depth = "n_layers",
                                             .heads = "n_heads",
                                             .hidden = "hidden_dim",
                                             .activation = "activation",
                                             .dropout = "dropout",
                                             .attention_dropout = "attention_dropout"};

typedef struct bert {
    const spelling *names;
    bool distilled;     // it has no token types, and no dropout after attention
    bool skips_padding; // RoBERTa counts only the other tokens, from the padding's id + 1
    int64_t padding, max_length;
} bert;

enum { IDS, ATTENTION_MASK, TOKEN_TYPES }; // the network's inputs, and the body's

// ---- Running ------------------------------------------------------------------------------------

static void block_forward(nn_layer *self, const nn_tensor *pass, nn_tensor *outputs)
{
    const bert *design = nn_layer_user(self);
    const spelling *names = design->names;
    nn_tensor attended = run_in_pass(self, "attention", pass[INPUT], pass);
    if (!design->distilled)
        attended = run(self, "dropout", attended);
    nn_tensor x = run(self, names->attention_norm, nn_add(pass[INPUT], attended));
    nn_tensor fed = run(self, names->down, run(self, "activation", run(self, names->up, x)));
    outputs[0] = run(self, names->output_norm, nn_add(x, run(self, "dropout", fed)));
}

static nn_tensor positions_of(const bert *design, nn_tensor ids)
{
    nn_tensor positions = count_positions(ids, design->max_length);
    if (!design->skips_padding)
        return positions;
    nn_tensor padding = nn_integer(ids.context, design->padding);
    nn_tensor counts = nn_not_equal(ids, padding);
    return nn_where(counts, nn_add(nn_cumsum(counts, 1), padding), padding);
}

static void body_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const bert *design = nn_layer_user(self);
    nn_layer *embeddings = nn_layer_find(self, "embeddings");
    nn_tensor x = run(embeddings, "word_embeddings", inputs[IDS]);
    if (!design->distilled) {
        nn_tensor types = is_given(inputs[TOKEN_TYPES])
                              ? inputs[TOKEN_TYPES]
                              : nn_zeros(x.context, NN_I32, NN_SHAPE(1, 1));
        x = nn_add(x, run(embeddings, "token_type_embeddings", types));
    }
    x = nn_add(x, run(embeddings, "position_embeddings", positions_of(design, inputs[IDS])));
    x = run(embeddings, "dropout", run(embeddings, "LayerNorm", x));
    nn_tensor pass[PASS_INPUTS] = {{0}};
    if (is_given(inputs[ATTENTION_MASK]))
        pass[MASK] = nn_unsqueeze(nn_unsqueeze(nn_cast(inputs[ATTENTION_MASK], NN_BOOL), 1), 1);
    outputs[0] = run_in_pass(self, design->names->blocks, x, pass);
}

static nn_tensor encode(nn_layer *network, const nn_tensor *inputs)
{
    nn_tensor hidden;
    nn_forward_many(nn_layer_child(network, 0), inputs, TOKEN_TYPES + 1, &hidden, 1);
    return hidden;
}

static nn_tensor bert_logits(nn_layer *network, nn_tensor hidden)
{
    nn_tensor pooled = nn_tanh(run(network, "bert.pooler.dense", nn_select(hidden, 1, 0)));
    return classify(network, "classifier", run(network, "dropout", pooled));
}

static nn_tensor roberta_logits(nn_layer *network, nn_tensor hidden)
{
    nn_tensor first = run(network, "dropout", nn_select(hidden, 1, 0));
    nn_tensor pooled = nn_tanh(run(network, "classifier.dense", first));
    return classify(network, "classifier.out_proj", run(network, "dropout", pooled));
}

static nn_tensor distilbert_logits(nn_layer *network, nn_tensor hidden)
{
    nn_tensor pooled = nn_relu(run(network, "pre_classifier", nn_select(hidden, 1, 0)));
    return classify(network, "classifier", run(network, "dropout", pooled));
}

// ---- Building -----------------------------------------------------------------------------------

static void add_bert_block(site blocks, const bert *design, double epsilon)
{
    const settings *config = blocks.config;
    const spelling *names = design->names;
    int64_t width = blocks.info->width;
    int64_t heads = setting_size(config, names->heads, 12);
    int64_t hidden = setting_size(config, names->hidden, 3072);
    check_divides(blocks, names->heads, heads, width);
    attention attending = {.query = names->query,
                           .key = names->key,
                           .value = names->value,
                           .output = names->output,
                           .input_bias = true,
                           .output_bias = true,
                           .width = width,
                           .heads = heads,
                           .key_heads = heads,
                           .head_width = width / heads,
                           .dropout = setting_share(config, names->attention_dropout, 0.1)};
    site block = add_block(blocks, block_forward, design, sizeof *design);
    add_attention(block, "attention", &attending);
    add_layer_norm(block, names->attention_norm, width, epsilon);
    add_linear(block, names->up, width, hidden, true);
    add_activation(block, "activation", setting_activation(config, names->activation, "gelu"));
    add_linear(block, names->down, hidden, width, true);
    add_dropout(block, "dropout", setting_share(config, names->dropout, 0.1));
    add_layer_norm(block, names->output_norm, width, epsilon);
}

static void add_body(site root, bert design)
{
    const settings *config = root.config;
    nn_pretrained_info *info = root.info;
    require_off(config, "is_decoder");
    require_text(config, "position_embedding_type", "absolute");
    int64_t width = info->width = setting_size(config, design.names->width, 768);
    int64_t depth = setting_size(config, design.names->depth, design.distilled ? 6 : 12);
    int64_t positions = setting_size(config, "max_position_embeddings", 512);
    double epsilon = design.distilled ? 1e-12 : setting_positive(config, "layer_norm_eps", 1e-12);
    info->vocabulary = setting_size(config, "vocab_size", design.skips_padding ? 50265 : 30522);
    design.padding = info->padding_token =
        info->padding_token >= 0 ? info->padding_token : design.skips_padding;
    design.max_length = info->max_length =
        positions - (design.skips_padding ? design.padding + 1 : 0);

    site body = add_module(root, root.from->model->family->body, "encoder", body_forward, &design,
                           sizeof design);
    add_embedding(body, "embeddings.word_embeddings", info->vocabulary, width, design.padding);
    add_embedding(body, "embeddings.position_embeddings", positions, width,
                  design.skips_padding ? design.padding : -1);
    if (!design.distilled)
        add_embedding(body, "embeddings.token_type_embeddings",
                      setting_size(config, "type_vocab_size", 2), width, -1);
    add_layer_norm(body, "embeddings.LayerNorm", width, epsilon);
    add_dropout(body, "embeddings.dropout", setting_share(config, design.names->dropout, 0.1));
    site blocks = add_blocks(body, design.names->blocks);
    for (int64_t i = 0; i < depth && !nn_failed(config->to.nn); i++)
        add_bert_block(blocks, &design, epsilon);
}

static void add_head(site root, const char *pooler, double dropout)
{
    add_head_layer(root, pooler);
    add_dropout(root, "dropout", dropout);
    add_last_layer(root);
}

static double head_dropout(const settings *config)
{
    return setting_share(config, "classifier_dropout",
                         setting_share(config, bert_spelling.dropout, 0.1));
}

static void build_bert(site root)
{
    add_body(root, (bert){.names = &bert_spelling});
    add_head(root, "bert.pooler.dense", head_dropout(root.config));
}

static void build_roberta(site root)
{
    add_body(root, (bert){&bert_spelling, .skips_padding = true});
    add_head(root, "classifier.dense", head_dropout(root.config));
}

static void build_distilbert(site root)
{
    add_body(root, (bert){&distilbert_spelling, .distilled = true});
    add_head(root, "pre_classifier", setting_share(root.config, "seq_classif_dropout", 0.2));
}

// The heads for pretraining and for questions, and RoBERTa's unused pooler.
static const char *const dropped[] = {"cls.*",
                                      "lm_head.*",
                                      "vocab_*",
                                      "qa_outputs.*",
                                      "*pooler.dense.*",
                                      "*embeddings.position_ids",
                                      "*embeddings.token_type_ids",
                                      NULL};
static const char *const head[] = {"classifier", NULL};
static const char *const distilbert_head[] = {"pre_classifier", "classifier", NULL};

#define ENCODER_FAMILY .kind = NN_PRETRAINED_ENCODER, .hidden = encode, .dropped = dropped
#define ROBERTA_FAMILY                                                                             \
    ENCODER_FAMILY, .build = build_roberta, .logits = roberta_logits, .body = "roberta",           \
                    .heads = head, .last_layer = "classifier.out_proj"

const family bert_family = {"bert",
                            ENCODER_FAMILY,
                            .build = build_bert,
                            .logits = bert_logits,
                            .body = "bert",
                            .heads = head,
                            .last_layer = "classifier",
                            .architecture = "BertForSequenceClassification"};

const family distilbert_family = {"distilbert",
                                  ENCODER_FAMILY,
                                  .build = build_distilbert,
                                  .logits = distilbert_logits,
                                  .body = "distilbert",
                                  .heads = distilbert_head,
                                  .last_layer = "classifier",
                                  .architecture = "DistilBertForSequenceClassification"};

const family roberta_family = {"roberta", ROBERTA_FAMILY,
                               .architecture = "RobertaForSequenceClassification"};

const family xlm_roberta_family = {"xlm-roberta", ROBERTA_FAMILY,
                                   .architecture = "XLMRobertaForSequenceClassification"};
