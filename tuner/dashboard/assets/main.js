// Asks the daemon for its status once a second, while the page can be seen.

import {byId, get, say} from "./common.js";
import {showJobs} from "./jobs.js";
import {refreshRecords} from "./records.js";
import {showWorkers} from "./workers.js";

const POLLS_PER_REFRESH = 3;
let heard;  // When the daemon last answered.

function showContact(problem) {
  byId("contact").textContent = problem ? "no contact" : "live";
  byId("contact").className = problem ? "state failed" : "state running";
  const since = heard ? ` What is shown is from ${heard.toLocaleTimeString()}.` : "";
  say("lost", problem ? `No contact: ${problem}.${since} Trying again.` : "");
}

async function poll(count) {
  try {
    const status = await get("status");
    heard = new Date();
    showContact("");
    say("paused", status.paused && `The daemon is paused: ${status.paused}`);
    showJobs(status.jobs);
    showWorkers(status.workers);
    if (count % POLLS_PER_REFRESH === 0) refreshRecords();
  } catch (error) {
    showContact(error.message);
  }
}

for (let count = 1; ; ++count) {
  if (!document.hidden || count === 1) await poll(count);
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
