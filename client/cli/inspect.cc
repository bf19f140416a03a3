#include <memory>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/commands.h"
#include "client/cli/flags.h"
#include "client/cli/output.h"
#include "client/driver/inspection.h"
#include "client/driver/own_sizes.h"
#include "proto/status.h"

namespace whet {
namespace {

using TextRows = std::vector<std::vector<std::string>>;

struct InspectFlags {
  std::string path;
  ModelFlags model;
  bool json = false;
};

std::string DomainName(const std::string& domain) { return domain.empty() ? "ai.onnx" : domain; }

// A dimension is a number, a name or formula, or null.
Json ValuesJson(const std::vector<Inspection::Value>& values, bool are_outputs) {
  Json all = Json::array();
  for (const Inspection::Value& value : values) {
    Json json = {{"name", value.name},
                 {"type", value.type ? Json(TypeName(*value.type)) : Json()},
                 {"shape", value.shape ? Json::array() : Json()}};
    for (const auto& [size, name] : value.shape.value_or(std::vector<importer::FileDimension>())) {
      json["shape"].push_back(size ? Json(*size) : name.empty() ? Json() : Json(name));
    }
    if (are_outputs) json["sized_by_run"] = value.sized_by_run;
    all.push_back(std::move(json));
  }
  return all;
}

Json FreeDimensionJson(const Inspection::FreeDimension& dimension) {
  Json json = {{"name", dimension.name}};
  if (!dimension.sizes) return json;
  const Range& range = dimension.sizes->range;
  json["lowest"] = range.lowest;
  json["highest"] = range.open() ? Json() : Json(range.highest);
  json["step"] = dimension.sizes->step;
  json["typical"] = dimension.sizes->typical;
  json["conditions"] = dimension.conditions;
  return json;
}

Json InspectionJson(const Inspection& found) {
  Json json = {{"format", found.metadata ? "onnx" : "whet"}, {"metadata", Json::object()}};
  if (found.metadata) {
    const auto& properties = found.metadata->properties;
    json["metadata"] = std::map<std::string, std::string>(properties.begin(), properties.end());
    json["producer"] = found.metadata->producer;
    json["doc"] = found.metadata->doc;
    json["ir_version"] = found.metadata->ir_version;
    json["opsets"] = Json::object();
    for (const auto& [domain, version] : found.metadata->opsets) {
      json["opsets"][DomainName(domain)] = version;
    }
    json["functions"] = found.metadata->functions;
    json["operators"] = found.operators;
  }
  json["inputs"] = ValuesJson(found.inputs, /*are_outputs=*/false);
  json["outputs"] = ValuesJson(found.outputs, /*are_outputs=*/true);
  json["dimensions"] = Json::array();
  for (const auto& dimension : found.dimensions) {
    json["dimensions"].push_back(FreeDimensionJson(dimension));
  }
  json["conditions"] = found.conditions;
  json["unsupported"] = Json::array();
  for (const auto& [name, nodes] : found.unsupported) {
    json["unsupported"].push_back({{"operator", name}, {"nodes", nodes}});
  }
  json["compiles"] = found.refusal.ok();
  if (!found.refusal.ok()) json["refusal"] = Cat(found.refusal.message());
  return json;
}

void PrintSection(const char* title, TextRows rows) {
  if (rows.empty()) return;
  PrintLine(title, ":");
  for (std::vector<std::string>& row : rows) row[0].insert(0, "  ");
  PrintTable(rows, "lll");
  PrintLine();
}

TextRows MetadataRows(const importer::FileMetadata& metadata) {
  const auto opset = [](std::string* text, const auto& entry) {
    *text += Cat(Legible(DomainName(entry.first)), " ", entry.second);
  };
  TextRows rows = {{"opsets", absl::StrJoin(metadata.opsets, ", ", opset)}};
  if (!metadata.producer.empty()) rows.push_back({"producer", Legible(metadata.producer)});
  if (!metadata.doc.empty()) rows.push_back({"doc", Legible(metadata.doc)});
  if (!metadata.functions.empty()) {
    rows.push_back({"functions", Legible(absl::StrJoin(metadata.functions, ", "))});
  }
  for (const auto& [key, value] : metadata.properties)
    rows.push_back({Legible(key), Legible(value)});
  return rows;
}

TextRows ValueRows(const std::vector<Inspection::Value>& values) {
  const auto spell = [](std::string* text, const importer::FileDimension& axis) {
    *text += axis.size ? Cat(*axis.size) : axis.name.empty() ? "?" : Legible(axis.name);
  };
  TextRows rows;
  for (const Inspection::Value& value : values) {
    rows.push_back({Legible(value.name),
                    Cat(value.type ? TypeName(*value.type) : "?", "[",
                        value.shape ? absl::StrJoin(*value.shape, ", ", spell) : "...", "]"),
                    value.sized_by_run ? "sized by the run" : ""});
  }
  return rows;
}

TextRows DimensionRows(const Inspection& found) {
  TextRows rows;
  for (const auto& [name, sizes, conditions] : found.dimensions) {
    std::vector<std::string>& row = rows.emplace_back(1, Legible(name));
    if (!sizes) continue;
    row.push_back(RangeInWords(sizes->range, sizes->step));
    if (!sizes->typical.empty()) row.push_back("typically " + absl::StrJoin(sizes->typical, ", "));
  }
  return rows;
}

TextRows UnsupportedRows(const Inspection& found) {
  TextRows rows;
  for (const auto& [name, nodes] : found.unsupported) {
    rows.push_back(
        {Legible(name), Cat("in node ", "'", Legible(nodes.front()), "'",
                            nodes.size() > 1 ? Cat(" and ", nodes.size() - 1, " more") : "")});
  }
  return rows;
}

void PrintInspection(const Inspection& found) {
  if (found.metadata) PrintSection("Metadata", MetadataRows(*found.metadata));
  PrintSection("Inputs", ValueRows(found.inputs));
  PrintSection("Outputs", ValueRows(found.outputs));
  PrintSection("Free dimensions", DimensionRows(found));
  TextRows conditions;
  for (const std::string& condition : found.conditions)
    conditions.push_back({Legible(condition, condition.size())});
  PrintSection("Conditions", std::move(conditions));
  PrintSection("Operators that Whet lacks", UnsupportedRows(found));
  if (!found.refusal.ok()) {
    const std::string message = Cat("Whet cannot compile ", found.refusal.message());
    for (const std::string& line : std::vector<std::string>(absl::StrSplit(message, '\n'))) {
      PrintLine(Legible(line, line.size()));
    }
  } else {
    PrintLine("Whet can compile this model",
              found.unsupported.empty() ? "." : ": its outputs need none of those operators.");
  }
}

absl::Status RunInspect(const InspectFlags& flags) {
  WHET_ASSIGN_OR_RETURN(const Inspection found, InspectModel(flags.path, flags.model));
  if (flags.json) {
    PrintJson(InspectionJson(found));
  } else {
    PrintInspection(found);
  }
  return absl::OkStatus();
}

}  // namespace

void AddInspectCommand(Command whet) {
  Command command = whet.Add(
      "inspect", "Show a model's inputs, outputs and free dimensions, and what Whet cannot compile",
      {"whet inspect detector.onnx", "whet inspect encoder.onnx --dim batch=1 --json"});
  const auto flags = std::make_shared<InspectFlags>();
  command.Argument("MODEL", flags->path, "An .onnx file, or a .whet file of expressions");
  AddImportFlags(command, flags->model);
  command.JsonFlag(flags->json);
  command.OnRun([flags] { return RunInspect(*flags); });
}

}  // namespace whet
