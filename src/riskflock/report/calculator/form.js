// Reads the form, and shows the scores and their explanation. Text is set only by textContent.

const EXPLANATION_DELAY_MS = 150;
const SIGNIFICANT_DIGITS = 5;
const MAX_DECIMALS = 20;
const NUMBER_PATTERN = /^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i;
const AMBIGUOUS_COMMA_PATTERN = /^[+-]?[1-9]\d{0,2},\d{3}$/;
const MISSING = { value: NaN, text: "missing", status: "missing", message: "Missing: imputed." };
const UNCHECKED = { value: NaN, text: "no", status: "valid", message: "" };
const EXCLUDED_MESSAGE = "Outside the population of the study.";

const getElement = (id) => document.getElementById(id);
const model = JSON.parse(getElement("model").textContent);
const controls = model.fields.map((_, index) => getElement(`field-${index}`));
const reference = model.fields.map((field) => field.typicalValue ?? NaN);
let explanationTimer;

const isInRange = (value, [low, high]) => value >= (low ?? -Infinity) && value <= (high ?? Infinity);
const makeInvalidEntry = (message) => ({ value: NaN, text: "", status: "invalid", message });

function formatRange([low, high]) {
  if (low === null || high === null) {
    return low === null ? `at most ${high}` : `at least ${low}`;
  }
  return `${low} to ${high}`;
}

// A prediction that is not a risk gets the decimals at which `scale` has SIGNIFICANT_DIGITS.
function formatScore(score, signDisplay = "negative", scale = score) {
  const integerDigits = Math.floor(Math.log10(Math.abs(scale) || 1)) + 1;
  const decimals = Math.min(Math.max(SIGNIFICANT_DIGITS - integerDigits, 0), MAX_DECIMALS);
  const precision = model.isRisk
    ? { style: "percent", minimumFractionDigits: 1 }
    : { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  return score.toLocaleString("en", { ...precision, signDisplay });
}

// Returns the model's input for a control, its text, and a status with its message.
function readEntry(field, control) {
  if (field.isCategory ? control.selectedIndex === 0 : !control.value.trim()) {
    return field.isCheckbox ? UNCHECKED : MISSING;
  }
  if (!field.isCategory) {
    return parseNumber(field, control.value.normalize("NFKC").trim().replace("\u2212", "-"));
  }
  const { name, code, isExcluded } = field.levels[control.selectedIndex - 1];
  const entry = { value: code, text: name, status: "valid", message: "" };
  return isExcluded ? { ...entry, status: "outside", message: EXCLUDED_MESSAGE } : entry;
}

function parseNumber(field, text) {
  const number = Number(text.replace(",", "."));
  if (!NUMBER_PATTERN.test(text) || !Number.isFinite(number)) {
    return makeInvalidEntry("Enter a number without its unit, or leave it empty.");
  }
  if (AMBIGUOUS_COMMA_PATTERN.test(text)) {
    return makeInvalidEntry("The comma is ambiguous. Use a decimal point, and no separator.");
  }
  const isMissingCode = field.missingRanges.some((range) => isInRange(number, range));
  if (isMissingCode || field.missingNumbers.includes(number)) {
    return { ...MISSING, message: "This is the study's code for a missing value: imputed." };
  }
  if (field.validRange && !isInRange(number, field.validRange)) {
    return makeInvalidEntry(`Must be ${formatRange(field.validRange)}.`);
  }
  if (field.isCheckbox && number === 0) {
    return UNCHECKED;
  }
  const value = field.cuts.length ? digitize(number, field.cuts) : number;
  const entry = { value, text: `${number} ${field.unit}`.trim(), status: "valid", message: "" };
  if (field.trainingRange && !isInRange(number, field.trainingRange)) {
    const isFraction = number > 0 && number <= 1 && isInRange(100 * number, field.trainingRange);
    if (field.unit === "%" && isFraction) {
      return makeInvalidEntry("This looks like a fraction. Enter a percentage.");
    }
    return { ...entry, status: "outside", message: "Outside the training range. Check the unit." };
  }
  const isExcluded = field.filterRange
    ? !isInRange(number, field.filterRange)
    : field.filterValues.length && !field.filterValues.map(Number).includes(number);
  return isExcluded ? { ...entry, status: "outside", message: EXCLUDED_MESSAGE } : entry;
}

function describeStatuses(entries) {
  const labels = { invalid: "to correct", outside: "out of range", missing: "missing" };
  const parts = Object.entries(labels).flatMap(([status, label]) => {
    const count = entries.filter((entry) => entry.status === status).length;
    return count ? [`${count} ${count === 1 ? "value" : "values"} ${label}`] : [];
  });
  return parts.join("; ");
}

function describeLabels(scores) {
  const { labels, threshold, exclusive } = model.outputs;
  if (exclusive) {
    return `Most probable: ${Object.values(labels)[0][findMaxIndex(scores)]}.`;
  }
  const sentences = Object.values(labels).map((_, index) => {
    const cutoff = getBroadcastValue(threshold, index);
    const position = scores[index] >= cutoff ? "at or above" : "below";
    return `${model.subjects[index]} is ${position} the threshold of ${formatScore(cutoff)}.`;
  });
  return sentences.join(" ");
}

function updatePage() {
  const entries = model.fields.map((field, index) => readEntry(field, controls[index]));
  // An empty form is a patient only if every predictor is a checkbox.
  const isEmpty = controls.every((control) => !control.value.trim()) && entries.includes(MISSING);
  for (const [index, { status, message }] of entries.entries()) {
    const flag = getElement(`flag-${index}`);
    flag.textContent = isEmpty ? "" : message;
    flag.className = `flag ${status}`;
    controls[index].setAttribute("aria-invalid", status === "invalid");
  }

  let scores = null;
  let summary = isEmpty ? "Enter the patient's values." : describeStatuses(entries);
  if (!isEmpty && entries.every((entry) => entry.status !== "invalid")) {
    scores = computeScores(model, entries.map((entry) => entry.value));
    if (!scores.every(Number.isFinite)) {
      scores = null;
      summary = "A value is too large to give a prediction.";
    }
  }
  for (const index of model.outputs.score_columns.keys()) {
    const output = getElement(`score-${index}`);
    output.textContent = scores ? formatScore(scores[index]) : "\u2013";
    output.dataset.value = scores ? scores[index] : "";
  }
  getElement("summary").textContent = summary;
  getElement("labels").textContent = scores ? describeLabels(scores) : "";

  // The explanation takes thousands of evaluations, so it waits for a pause in typing.
  clearTimeout(explanationTimer);
  getElement("explanation").hidden = !scores;
  getElement("steps").setAttribute("aria-busy", true);
  if (scores) {
    explanationTimer = setTimeout(showExplanation, EXPLANATION_DELAY_MS, entries, scores);
  }
}

function showExplanation(entries, scores) {
  // The first option is the highest score.
  const selectedIndex = getElement("explained-score").selectedIndex;
  const scoreIndex = selectedIndex ? selectedIndex - 1 : findMaxIndex(scores);
  const computeScore = (row) => computeScores(model, row)[scoreIndex];
  const row = entries.map((entry) => entry.value);
  const terms = computeShapleyValues(computeScore, row, reference, model.ranks)
    .map((value, i) => ({ label: `${model.fields[i].name} = ${entries[i].text}`, value }))
    .sort((a, b) => Math.abs(b.value) - Math.abs(a.value));
  if (terms.length > model.maxSteps) {
    const others = terms.splice(model.maxSteps - 1).map((term) => term.value);
    terms.push({ label: `${others.length} other predictors`, value: sum(others) });
  }

  let total = computeScore(reference);
  const steps = [{ label: "Typical patient", value: total, start: total, end: total, isTotal: true }];
  for (const term of terms) {
    steps.push({ ...term, start: total, end: total + term.value });
    total += term.value;
  }
  steps.push({ label: "This patient", value: total, start: total, end: total, isTotal: true });
  const ends = steps.map((step) => step.end);
  const low = Math.min(...ends);
  const span = Math.max(...ends) - low || 1;
  getElement("explained-name").textContent = model.subjects[scoreIndex];
  getElement("steps").replaceChildren(...steps.map((step) => createStepRow(step, low, span)));
  getElement("steps").setAttribute("aria-busy", false);
}

// Returns a row of the waterfall, whose axis covers `span` from `low`.
function createStepRow({ label, value, start, end, isTotal }, low, span) {
  const scale = Math.max(Math.abs(low), Math.abs(low + span));
  const row = getElement("step").content.firstElementChild.cloneNode(true);
  row.cells[0].textContent = label;
  row.cells[2].textContent = formatScore(value, isTotal ? "negative" : "exceptZero", scale);
  row.dataset.value = value;
  row.className = isTotal ? "total" : value > 0 ? "increase" : "decrease";
  const bar = row.querySelector(".bar");
  bar.style.marginLeft = `${(100 * (Math.min(start, end) - low)) / span}%`;
  bar.style.width = `${(100 * Math.abs(end - start)) / span}%`;
  return row;
}

// The controls are in no <form>, so nothing can be submitted and no name can shadow a property.
addEventListener("input", updatePage);
addEventListener("pageshow", updatePage);
getElement("clear").addEventListener("click", () => {
  for (const control of controls) {
    control.value = "";
  }
  updatePage();
  controls[0].focus();
});
