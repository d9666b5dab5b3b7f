#include "launch/files/yaml_reader.h"

#include <algorithm>

#include "launch/files/shell_reader.h"
#include "launch/flags/config_file.h"
#include "launch/source_text.h"
#include "launch/support.h"
#include "launch/text.h"
#include "launch/yaml.h"

namespace krait::launch {
namespace {

class YamlReader {
 public:
  explicit YamlReader(const std::filesystem::path& file) : file_(file), source_{printable(file.string())} {}

  std::vector<Launch> read(std::span<const Yaml> documents) {
    for (const Yaml& document : documents) walk(document, nullptr);
    for (const Yaml& document : documents) {
      if (launches_.empty() && holds_flags(document)) add_config(document, documents.size() == 1);
    }
    return std::move(launches_);
  }

 private:
  void walk(const Yaml& node, const Yaml* parent) {
    if (node.key.starts_with("x-")) return;  // Compose's templates, which count where they are used
    const bool is_service = parent != nullptr && parent->key == "services";
    const size_t found = launches_.size();
    if (node.kind == Yaml::Kind::kMapping &&
        (node.find("command") || node.find("args") || node.find("entrypoint"))) {
      read_container(node,
                     !node.find("args") && !node.find("env") && (is_service || node.find("entrypoint")));
    }
    if (launches_.size() > found) return;
    for (const Yaml& item : node.items) {
      if (parent != nullptr && node.key == "sglang_config" && holds_flags(item)) {
        add_recipe(item, parent->find(item.key + "_environment"));
      } else {
        walk(item, &node);
      }
    }
  }

  // Compose expands ${NAME} from the host; Kubernetes expands $(NAME) from the container's own variables.
  void read_container(const Yaml& container, bool is_compose) {
    ShellScope scope;
    if (const Yaml* image = container.find("image"))
      scope.image = is_compose ? compose_word(*image).text : image->text;
    if (const Yaml* variables = container.find(is_compose ? "environment" : "env")) {
      read_variables(*variables, is_compose, scope);
    }
    SimpleCommand command;
    for (const std::string_view key : {"entrypoint", "command", "args"}) {
      const Yaml* part = container.find(key);
      if (part == nullptr) continue;
      if (command.line == 0) command.line = part->line;
      if (part->kind == Yaml::Kind::kScalar) {
        const std::string text = replace_all(part->text, "$$", "$");
        ShellLexer lexer(text, is_compose ? host() : scope.variables, source_, {part->line, true});
        std::ranges::move(lexer.next().value_or(SimpleCommand{}).words, std::back_inserter(command.words));
      }
      for (const Yaml& item : part->items) {
        command.words.push_back(is_compose ? compose_word(item) : kubernetes_word(item, scope.variables));
      }
    }
    if (command.words.empty()) return;
    // With flags alone, the image's own entry point has to be the server.
    if (command.words[0].text.starts_with("--") && scope.image.find("sglang") != std::string::npos) {
      command.words.insert(command.words.begin(), {{"sglang"}, {"serve"}});
    }
    ShellReader(source_, launches_).read_command(std::move(command), scope);
  }

  // As a mapping, a list of NAME=value, or a list of {name, value}.
  void read_variables(const Yaml& variables, bool is_compose, ShellScope& scope) {
    for (const Yaml& item : variables.items) {
      if (const Yaml* name = item.find("name")) {
        const Yaml* value = item.find("value");
        scope.set(name->text,
                  value ? kubernetes_word(*value, scope.variables) : unknown_variable(name->text));
      } else if (const Word word = is_compose ? compose_word(item) : Word{item.text}; !item.key.empty()) {
        scope.set(item.key, word);
      } else if (const size_t equals = word.text.find('='); equals != std::string::npos) {
        scope.set(word.text.substr(0, equals), after_equals(word));
      }
    }
  }

  // The scalar as the inside of a double-quoted word, in which only variables are special.
  Word compose_word(const Yaml& scalar) {
    std::string quoted = replace_all(scalar.text, "\\", "\\\\");
    for (const auto& [from, to] : {std::pair{"\"", "\\\""}, {"`", "\\`"}, {"$$", "\\$"}}) {
      quoted = replace_all(quoted, from, to);
    }
    quoted = '"' + quoted + '"';
    std::vector<Word> words = ShellLexer(quoted, host(), source_, {scalar.line, true}).next()->words;
    return words.empty() ? Word{} : std::move(words[0]);
  }

  Word kubernetes_word(const Yaml& scalar, const Variables& variables) {
    constexpr std::string_view kNameLetters =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
    Word word;
    std::string_view text = scalar.text;
    for (size_t at = text.find("$("); at != std::string_view::npos; at = text.find("$(")) {
      const size_t end = std::min(text.find_first_not_of(kNameLetters, at + 2), text.size() - 1);
      const bool escaped = at > 0 && text[at - 1] == '$';
      if (escaped || text[end] != ')') {
        append(word, {std::string(text.substr(0, at - (escaped ? 1 : 0))) + "$("});
        text.remove_prefix(at + 2);
        continue;
      }
      const std::string_view name = text.substr(at + 2, end - at - 2);
      const auto found = variables.find(name);
      const Word value = found != variables.end() ? found->second->front() : unknown_variable(name);
      source_.charge(value.text.size() + value.unexpanded.size(), scalar.line);
      append(word, {std::string(text.substr(0, at))});
      append(word, value);
      text.remove_prefix(end + 1);
    }
    append(word, {std::string(text)});
    return word;
  }

  // The variables of this process, over those of the .env file beside the Compose file.
  Variables& host() {
    if (host_) return *host_;
    host_ = scope_of(process_environment()).variables;
    const std::filesystem::path path = file_.parent_path() / ".env";
    std::error_code ignored;
    if (!is_regular_file(path, ignored)) return *host_;
    const std::string text = read_source_text(path);
    ShellSource source{printable(path.string())};
    ShellLexer lexer(text, *host_, source, {});
    while (std::optional<SimpleCommand> line = lexer.next()) {
      for (Assignment& assignment : line->assignments) host_->try_emplace(assignment.name, assignment.values);
    }
    return *host_;
  }

  bool holds_flags(const Yaml& mapping) const {
    const auto is_flag = [&](const Yaml& member) {
      return !dialect_.match("--" + replace_all(member.key, "_", "-")).empty();
    };
    return mapping.kind == Yaml::Kind::kMapping &&
           2 * static_cast<size_t>(std::ranges::count_if(mapping.items, is_flag)) > mapping.items.size();
  }

  // Such a mapping often leaves the model to the command that uses it.
  Launch& add_flags(const Yaml& mapping, std::vector<Word> words) {
    source_.count_launch(mapping.line);
    Launch& launch = launches_.emplace_back(Launch{.line = mapping.line, .arguments = std::move(words)});
    if (!mapping.find("model-path") && !mapping.find("model") && !mapping.find("model_path")) {
      launch.arguments.insert(launch.arguments.begin(), {{"--model-path"}, unknown_variable("MODEL")});
    }
    return launch;
  }

  std::vector<Word> flags_of(const Yaml& mapping) const {
    std::vector<Word> words;
    for (ConfigEntry& entry : config_entries(mapping, dialect_))
      std::ranges::move(entry.words, std::back_inserter(words));
    return words;
  }

  void add_config(const Yaml& mapping, bool is_whole_file) {
    const bool sglang_reads_it = is_whole_file && has_yaml_suffix(file_);
    add_flags(mapping,
              sglang_reads_it ? std::vector<Word>{{"--config"}, {file_.string()}} : flags_of(mapping));
  }

  // A Slurm recipe's launcher turns the keys into flags itself.
  void add_recipe(const Yaml& mapping, const Yaml* variables) {
    std::vector<Word> words = flags_of(mapping);
    for (Word& word : words) {
      if (word.text.starts_with("--")) std::ranges::replace(word.text, '_', '-');
    }
    Launch& launch = add_flags(mapping, std::move(words));
    if (variables == nullptr) return;
    for (const Yaml& variable : variables->items) launch.environment[variable.key] = {variable.text};
  }

  const std::filesystem::path& file_;
  const Dialect dialect_ = krait_dialect();
  ShellSource source_;
  std::optional<Variables> host_;
  std::vector<Launch> launches_;
};

}  // namespace

std::vector<Launch> find_yaml_launches(std::string_view text, const std::filesystem::path& file) {
  return YamlReader(file).read(parse_yaml(text, printable(file.string())));
}

}  // namespace krait::launch
