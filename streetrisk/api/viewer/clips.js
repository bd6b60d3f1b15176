// Traffic-camera clips: the panel of one clip's result, and a list of clips.

import { fetchJson } from "./api.js";
import { renderScoreCurve } from "./charts.js";
import { createButton, createElement, createMutedText, createRow, createTable, showNotice } from "./dom.js";
import { formatSeconds } from "./format.js";
import { selectPosition, setSelection } from "./state.js";

const formatRoadUsers = (roadUsers) =>
  roadUsers.map(({ label, track }) => `${label.replace("_", "-")} ${track}`).join(" and ");
const formatClipName = (clip) => clip.file_name ?? "A clip";
const formatOutcome = (clip) =>
  clip.accident_time_s == null ? "No accident found" : `Accident at ${formatSeconds(clip.accident_time_s)}`;

export async function renderClipPanel(clipId) {
  const path = `v1/clips/${encodeURIComponent(clipId)}`;
  const clip = await fetchJson(path);
  const hasAccident = clip.accident_time_s != null;
  const videoPath = `${path}/annotated`;
  const conflictRows = clip.conflicts.map((conflict) => [
    `${formatSeconds(conflict.time_s)}: ${formatRoadUsers(conflict.road_users)}`,
    `${formatSeconds(conflict.time_to_collision_s)} to collision`,
  ]);
  return [
    createElement("h2", {}, formatOutcome(clip)),
    createMutedText(
      `${formatClipName(clip)}, ${formatSeconds(clip.duration_s)}. `,
      "The model misses some accidents and raises some false alarms: watch the video.",
    ),
    clip.has_annotated_video &&
      createElement("video", {
        src: videoPath,
        controls: true,
        preload: "metadata",
        "aria-label": "The annotated clip",
      }),
    renderScoreCurve(clip),
    createTable([
      ["Highest score", clip.score.toFixed(2)],
      hasAccident && ["First warning", formatSeconds(clip.first_warning_s)],
      hasAccident && ["Involved", formatRoadUsers(clip.involved) || "unknown"],
    ]),
    conflictRows.length > 0 && [createElement("h3", {}, "Near misses"), createTable(conflictRows)],
    createRow(
      createElement("a", { href: `${path}/plot`, target: "_blank" }, "Plot"),
      clip.has_annotated_video && createElement("a", { href: videoPath }, "Download the video"),
      clip.h3 && createButton("Show cell", () => selectPosition(clip.lat, clip.lon)),
      createButton("Delete", () => deleteClip(path)),
    ),
  ];
}

export function renderClipList(clips) {
  if (!clips.length) return null;
  const rows = clips.map((clip) => [
    createButton(formatClipName(clip), () => setSelection({ clip: clip.id })),
    formatOutcome(clip),
  ]);
  return [
    createElement("h3", {}, "Clips"),
    createTable(rows),
    createMutedText("Clips are not counted in any estimate."),
  ];
}

async function deleteClip(path) {
  if (!confirm("Delete this clip's result and its videos?")) return;
  await fetchJson(path, { method: "DELETE" });
  dispatchEvent(new Event("datachange"));
  setSelection({});
  showNotice("The clip is deleted.");
}
