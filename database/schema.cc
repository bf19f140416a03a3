#include "database/schema.h"

#include <array>

#include "proto/status.h"

namespace whet {
namespace {

constexpr int64_t kApplicationId = 0x57686574;  // "Whet".

constexpr char kVersion1[] = R"sql(
CREATE TABLE workloads (
  id INTEGER PRIMARY KEY,
  key_version INTEGER NOT NULL,
  label TEXT NOT NULL DEFAULT '',
  key TEXT NOT NULL,
  family TEXT NOT NULL,
  UNIQUE (key, key_version)
) STRICT;

CREATE TABLE points (
  id INTEGER PRIMARY KEY,
  workload INTEGER NOT NULL REFERENCES workloads,
  target TEXT NOT NULL,
  sizes TEXT NOT NULL,
  generator_version INTEGER NOT NULL,
  unit_us REAL NOT NULL DEFAULT 0,
  default_cost REAL NOT NULL DEFAULT 0,
  model_unit_us REAL NOT NULL DEFAULT 0,
  model_round INTEGER NOT NULL DEFAULT 0,
  imported INTEGER NOT NULL DEFAULT 0,
  UNIQUE (workload, target, sizes, generator_version)
) STRICT;

CREATE TABLE jobs (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  submitted_unix_ms INTEGER NOT NULL,
  ended INTEGER NOT NULL,
  summary BLOB NOT NULL
) STRICT;
CREATE INDEX unfinished_jobs ON jobs (id) WHERE NOT ended;

CREATE TABLE job_specs (
  job INTEGER PRIMARY KEY REFERENCES jobs,
  spec BLOB NOT NULL
) STRICT;

CREATE TABLE workers (
  id INTEGER PRIMARY KEY,
  name TEXT NOT NULL,
  machine TEXT NOT NULL,
  whet_version TEXT NOT NULL,
  UNIQUE (name, machine, whet_version)
) STRICT;

CREATE TABLE rounds (
  id INTEGER PRIMARY KEY,
  lease INTEGER UNIQUE,
  point INTEGER NOT NULL REFERENCES points,
  job INTEGER REFERENCES jobs,
  worker INTEGER NOT NULL REFERENCES workers,
  unix_ms INTEGER NOT NULL,
  confirm INTEGER NOT NULL,
  calibration_us REAL NOT NULL,
  unit_us REAL NOT NULL
) STRICT;
CREATE INDEX rounds_by_point ON rounds (point);

CREATE TABLE trials (
  id INTEGER PRIMARY KEY,
  round INTEGER NOT NULL REFERENCES rounds,
  is_incumbent INTEGER NOT NULL,
  schedule TEXT NOT NULL,
  library_version TEXT NOT NULL DEFAULT '',
  outcome TEXT NOT NULL,
  message TEXT NOT NULL,
  cost REAL NOT NULL,
  samples_us TEXT NOT NULL,
  incumbent_samples_us TEXT NOT NULL,
  fully_checked INTEGER NOT NULL,
  build_ms REAL NOT NULL
) STRICT;
CREATE INDEX trials_by_round ON trials (round);

CREATE TABLE confirmed (
  point INTEGER NOT NULL REFERENCES points,
  schedule TEXT NOT NULL,
  backend TEXT NOT NULL,
  implementation TEXT NOT NULL,
  weight_layout TEXT NOT NULL,
  cost REAL NOT NULL CHECK (cost > 0),
  trial INTEGER NOT NULL UNIQUE REFERENCES trials,
  PRIMARY KEY (point, schedule)
) STRICT, WITHOUT ROWID;

CREATE VIEW records AS SELECT * FROM confirmed AS c WHERE NOT EXISTS (
  SELECT 1 FROM confirmed AS rival
  WHERE (rival.point, rival.backend, rival.implementation, rival.weight_layout) =
        (c.point, c.backend, c.implementation, c.weight_layout)
    AND (rival.cost, rival.schedule) < (c.cost, c.schedule));

CREATE TABLE refuted (
  point INTEGER NOT NULL REFERENCES points,
  schedule TEXT NOT NULL,
  trial INTEGER NOT NULL UNIQUE REFERENCES trials,
  PRIMARY KEY (point, schedule)
) STRICT, WITHOUT ROWID;

CREATE TABLE rivals (
  point INTEGER NOT NULL REFERENCES points,
  schedule TEXT NOT NULL,
  timed INTEGER NOT NULL DEFAULT 0,
  PRIMARY KEY (point, schedule)
) STRICT, WITHOUT ROWID;

CREATE TABLE plan_rounds (
  id INTEGER PRIMARY KEY,
  lease INTEGER UNIQUE,
  job INTEGER REFERENCES jobs,
  worker INTEGER NOT NULL REFERENCES workers,
  key TEXT NOT NULL,
  target TEXT NOT NULL,
  unix_ms INTEGER NOT NULL,
  calibration_us REAL NOT NULL
) STRICT;

CREATE TABLE plan_trials (
  id INTEGER PRIMARY KEY,
  round INTEGER NOT NULL REFERENCES plan_rounds,
  is_incumbent INTEGER NOT NULL,
  plan BLOB NOT NULL,
  outcome TEXT NOT NULL,
  message TEXT NOT NULL,
  samples_us TEXT NOT NULL,
  incumbent_samples_us TEXT NOT NULL,
  step_us TEXT NOT NULL,
  fully_checked INTEGER NOT NULL,
  build_ms REAL NOT NULL
) STRICT;
CREATE INDEX plan_trials_by_round ON plan_trials (round);

CREATE TABLE plan_records (
  trial INTEGER NOT NULL REFERENCES plan_trials,
  position INTEGER NOT NULL,
  point INTEGER NOT NULL REFERENCES points,
  schedule TEXT NOT NULL,
  PRIMARY KEY (trial, position)
) STRICT, WITHOUT ROWID;
CREATE INDEX plan_records_by_point ON plan_records (point);

CREATE TABLE plans (
  key TEXT NOT NULL,
  target TEXT NOT NULL,
  trial INTEGER NOT NULL UNIQUE REFERENCES plan_trials,
  PRIMARY KEY (key, target)
) STRICT, WITHOUT ROWID;

CREATE VIEW latest_points AS
  SELECT workload, target, sizes, key_version, family, p.id AS point
  FROM points AS p JOIN workloads ON workloads.id = workload
  WHERE EXISTS (SELECT 1 FROM confirmed WHERE point = p.id) AND NOT EXISTS (
    SELECT 1 FROM points AS newer CROSS JOIN confirmed ON confirmed.point = newer.id
    WHERE (newer.workload, newer.target, newer.sizes) = (p.workload, p.target, p.sizes)
      AND newer.generator_version > p.generator_version);

CREATE TABLE lookup_index (
  workload INTEGER NOT NULL,
  target TEXT NOT NULL,
  sizes TEXT NOT NULL,
  key_version INTEGER NOT NULL,
  family TEXT NOT NULL,
  point INTEGER NOT NULL,
  PRIMARY KEY (workload, target, sizes)
) STRICT, WITHOUT ROWID;
CREATE INDEX lookup_by_family ON lookup_index (key_version, family, target, workload, sizes, point);

CREATE TRIGGER confirmed_added AFTER INSERT ON confirmed BEGIN
  INSERT INTO lookup_index SELECT * FROM latest_points WHERE point = NEW.point
    ON CONFLICT DO UPDATE SET point = excluded.point WHERE point != excluded.point;
END;

CREATE TRIGGER confirmed_removed AFTER DELETE ON confirmed BEGIN
  DELETE FROM plans WHERE trial IN (
    SELECT trial FROM plan_records WHERE point = OLD.point AND schedule = OLD.schedule);
  DELETE FROM lookup_index WHERE (workload, target, sizes) =
    (SELECT workload, target, sizes FROM points WHERE id = OLD.point);
  INSERT INTO lookup_index SELECT * FROM latest_points WHERE (workload, target, sizes) =
    (SELECT workload, target, sizes FROM points WHERE id = OLD.point);
END;

CREATE TRIGGER family_changed AFTER UPDATE OF family ON workloads BEGIN
  UPDATE lookup_index SET family = NEW.family WHERE workload = NEW.id;
END;
)sql";

constexpr char kVersion2[] = R"sql(
CREATE TABLE mixes (
  id INTEGER PRIMARY KEY,
  model TEXT NOT NULL,
  target TEXT NOT NULL,
  tag TEXT NOT NULL,
  state TEXT NOT NULL CHECK (state IN ('waiting', 'partial', 'complete')),
  mix BLOB NOT NULL,
  UNIQUE (model, target, tag)
) STRICT;
)sql";

}  // namespace

std::span<const char* const> Migrations() {
  static constexpr std::array<const char*, 2> kMigrations = {kVersion1, kVersion2};
  return kMigrations;
}

absl::StatusOr<int> SchemaVersion(Sqlite& sqlite, int latest) {
  int64_t application = 0;
  int64_t version = 0;
  int64_t tables = 0;
  WHET_RETURN_IF_ERROR(
      sqlite.Run("SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) "
                 "FROM pragma_application_id, pragma_user_version",
                 {}, [&](const Sqlite::Row& row) {
                   application = row.Integer(0);
                   version = row.Integer(1);
                   tables = row.Integer(2);
                 }));
  if (application == 0 && version == 0 && tables == 0) return 0;
  if (application != kApplicationId || version < 1) {
    return BadInput(sqlite.path(), " is not a Whet database: it is another program's SQLite file");
  }
  if (version > latest) {
    return BadInput(sqlite.path(), " was written by a newer Whet (schema ", version,
                    "; this one knows up to ", latest, "): upgrade Whet to use it");
  }
  return static_cast<int>(version);
}

absl::Status Migrate(Sqlite& sqlite, std::span<const char* const> migrations) {
  const int latest = static_cast<int>(migrations.size());
  WHET_ASSIGN_OR_RETURN(const int version, SchemaVersion(sqlite, latest));
  if (version == latest) return absl::OkStatus();
  // Lets pruning shrink the file a little at a time, with no room for a second copy.
  if (version == 0) WHET_RETURN_IF_ERROR(sqlite.Script("PRAGMA auto_vacuum = INCREMENTAL"));
  return sqlite.Transaction([&] {
    for (const char* script : migrations.subspan(version)) {
      WHET_RETURN_IF_ERROR(sqlite.Script(script));
    }
    return sqlite.Script(
        Cat("PRAGMA application_id = ", kApplicationId, "; PRAGMA user_version = ", latest));
  });
}

}  // namespace whet
