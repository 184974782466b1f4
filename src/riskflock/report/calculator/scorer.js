// The model document's operations and Shapley values, for one row. Each function mirrors its
// namesake in riskflock/inference, against which it is tested. In a spec, null stands for NaN.

const MIN_RISK = 1e-8;

const sum = (values) => values.reduce((total, value) => total + value, 0);
const dot = (weights, row) => weights.reduce((total, weight, i) => total + weight * row[i], 0);
const clip = (value, low, high) => Math.min(Math.max(value, low), high);
const sumRows = (rows) => rows[0].map((_, i) => sum(rows.map((row) => row[i])));
const averageRows = (rows) => sumRows(rows).map((total) => total / rows.length);
const findMaxIndex = (values) => values.indexOf(Math.max(...values));
const computeLogistic = (score) => 1 / (1 + Math.exp(-score));
const digitize = (value, cuts) => cuts.filter((cut) => cut <= value).length;
const applyAffine = (weights, biases, row) => weights.map((unit, i) => dot(unit, row) + biases[i]);

// Returns the parameter of column `index`, from one for each column or one for all.
function getBroadcastValue(parameter, index) {
  return (Array.isArray(parameter) ? parameter[index % parameter.length] : parameter) ?? NaN;
}

function normalizeRow(row) {
  const total = sum(row);
  return row.map((value) => value / total);
}

const LINK_FUNCTIONS = {
  identity: (row) => row,
  logistic: (row) => row.map(computeLogistic),
  normalize: normalizeRow,
  softmax(row) {
    const maximum = Math.max(...row);
    return normalizeRow(row.map((score) => Math.exp(score - maximum)));
  },
};

const INVERSE_LINK_FUNCTIONS = {
  identity: (row) => row,
  logistic: (row) =>
    row.map((risk) => clip(risk, MIN_RISK, 1 - MIN_RISK)).map((risk) => Math.log(risk / (1 - risk))),
  softmax: (row) => row.map((risk) => Math.log(Math.max(risk, MIN_RISK))),
};

const ACTIVATION_FUNCTIONS = {
  identity: (value) => value,
  logistic: computeLogistic,
  relu: (value) => Math.max(value, 0),
  tanh: Math.tanh,
};

const applyBranches = (branches, row) => branches.map((branch) => applyChain(branch, row));

const OPERATIONS = {
  link: (spec, row) => LINK_FUNCTIONS[spec.function](row),
  select: ({ indices }, row) => indices.map((index) => row[index]),
  affine: ({ weights, biases }, row) => applyAffine(weights, biases, row),
  clip: ({ low, high }, row) => row.map((value) => clip(value, low, high)),
  concatenate: ({ branches }, row) => applyBranches(branches, row).flat(),
  sum: ({ branches }, row) => sumRows(applyBranches(branches, row)),

  mean({ link, branches }, row) {
    const linearScores = applyBranches(branches, row).map(INVERSE_LINK_FUNCTIONS[link]);
    return LINK_FUNCTIONS[link](averageRows(linearScores));
  },

  standardize({ center, scale }, row) {
    return row.map((value, i) => {
      const divisor = getBroadcastValue(scale, i);
      return (value - getBroadcastValue(center, i)) / (divisor === 0 ? Infinity : divisor);
    });
  },

  rescale({ factor, offset }, row) {
    return row.map((value, i) => value * getBroadcastValue(factor, i) + getBroadcastValue(offset, i));
  },

  soft_clip({ knee }, row) {
    return row.map((value) => {
      const clipped = clip(value, -knee, knee);
      return clipped + knee * Math.tanh((value - clipped) / knee);
    });
  },

  network({ activation, layers }, row) {
    const outputs = layers[0].weights.map((_, network) => {
      let values = row;
      for (const [depth, { weights, biases }] of layers.entries()) {
        const inputs = depth ? values.map(ACTIVATION_FUNCTIONS[activation]) : values;
        values = applyAffine(weights[network], biases[network], inputs);
      }
      return values;
    });
    return averageRows(outputs);
  },

  trees({ trees, single_precision }, row) {
    const inputs = single_precision ? row.map(Math.fround) : row;
    const leaves = trees.map(({ features, thresholds, children, values }) => {
      let node = children.length ? 0 : -1;
      while (node >= 0) {
        node = children[node][inputs[features[node]] > thresholds[node] ? 1 : 0];
      }
      return values[-1 - node];
    });
    return sumRows(leaves);
  },

  gaussian_classes({ means, variances, priors }, row) {
    return priors.map((prior, k) => {
      const terms = variances[k].map(
        (variance, i) => Math.log(2 * Math.PI * variance) + (row[i] - means[k][i]) ** 2 / variance,
      );
      return Math.log(prior) - sum(terms) / 2;
    });
  },

  encode({ number_indices, medians, categories, indicator_indices }, row) {
    const features = number_indices.map((index, i) =>
      Number.isNaN(row[index]) ? (medians[i] ?? NaN) : row[index],
    );
    for (const { index, codes, proportions, dropped_count } of categories) {
      const dummies = codes.map((code) => Number(code === row[index]));
      features.push(...(dummies.includes(1) ? dummies : proportions).slice(dropped_count));
    }
    features.push(...indicator_indices.map((index) => Number(Number.isNaN(row[index]))));
    return features.length ? features : [0];
  },

  impute_group_means({ key_indices, key_cuts, keys, means }, row) {
    const rowKey = key_indices.map((index, i) =>
      key_cuts[i] && !Number.isNaN(row[index]) ? digitize(row[index], key_cuts[i]) : row[index],
    );
    const group = keys.findLastIndex((key) => key.every((value, i) => value === rowKey[i]));
    return row.map((value, i) => (Number.isNaN(value) ? (means.at(group)[i] ?? NaN) : value));
  },

  impute_predictions({ encoding, columns }, row) {
    const features = applyChain(encoding, row);
    const filled = [...row];
    for (const { index, excluded_features, operations, codes } of columns) {
      if (Number.isNaN(row[index])) {
        const inputs = features.filter((_, i) => !excluded_features.includes(i));
        const outputs = applyChain(operations, inputs);
        filled[index] = codes ? codes[findMaxIndex(outputs)] : outputs[0];
      }
    }
    return filled;
  },
};

function applyChain(specs, row) {
  return specs.reduce((values, spec) => OPERATIONS[spec.type](spec, values), row);
}

function computeScores({ operations, recalibration }, row) {
  const scores = applyChain(operations, row);
  if (!recalibration) {
    return scores;
  }
  const { link, slopes, intercepts } = recalibration;
  const linearScores = INVERSE_LINK_FUNCTIONS[link](scores);
  return LINK_FUNCTIONS[link](linearScores.map((score, i) => score * slopes[i] + intercepts[i]));
}

// Returns the Shapley values of `row` against `reference`. `ranks` is ShapleyDesign's.
function computeShapleyValues(computeScore, row, reference, ranks) {
  if (!ranks) {
    return computeExactShapleyValues(computeScore, row, reference);
  }
  const baseline = computeScore(reference);
  const differencesByPermutation = ranks.map((predictorRanks) => {
    const order = [...row.keys()].sort((a, b) => predictorRanks[a] - predictorRanks[b]);
    const coalition = [...reference];
    const differences = row.map(() => 0);
    let previousScore = baseline;
    for (const predictor of order.filter((i) => !Object.is(row[i], reference[i]))) {
      coalition[predictor] = row[predictor];
      const score = computeScore(coalition);
      differences[predictor] = score - previousScore;
      previousScore = score;
    }
    return differences;
  });
  return averageRows(differencesByPermutation);
}

function computeExactShapleyValues(computeScore, row, reference) {
  const count = row.length;
  const scores = Array.from({ length: 2 ** count }, (_, coalition) =>
    computeScore(row.map((value, i) => ((coalition >> i) & 1 ? value : reference[i]))),
  );
  const weightBySize = [1 / count];
  for (let size = 1; size < count; size += 1) {
    weightBySize.push((weightBySize[size - 1] * size) / (count - size));
  }
  const values = row.map(() => 0);
  for (const [coalition, score] of scores.entries()) {
    const absentPredictors = [...row.keys()].filter((i) => !((coalition >> i) & 1));
    const weight = weightBySize[count - absentPredictors.length];
    for (const predictor of absentPredictors) {
      values[predictor] += weight * (scores[coalition | (1 << predictor)] - score);
    }
  }
  return values;
}
