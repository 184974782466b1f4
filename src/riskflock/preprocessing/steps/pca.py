"""Principal component analysis of the encoded features."""

from typing import Annotated

from pydantic import Field
from sklearn.decomposition import PCA

from riskflock.config import Fraction, StrictModel
from riskflock.preprocessing.definition import StepDefinition, make_optional_setting


class PcaSettings(StrictModel):
    """`variance` is the minimum fraction of the variance that the components explain."""

    variance: Annotated[Fraction, Field(lt=1)] = 0.95


STEP = StepDefinition(
    name="pca",
    build_estimator=lambda settings, context: PCA(settings.variance, svd_solver="full"),
    setting_type=make_optional_setting(PcaSettings),
    describe_method=lambda settings: (
        f"The inputs were replaced by the principal components that explained "
        f"{settings.variance:.0%} of their variance."
    ),
    description="true, or {variance: 0.95}; of min-max scaled columns by default",
)
