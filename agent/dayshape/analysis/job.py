"""The analysis job: a request on standard input, day reports and forecasts on standard output."""

from dayshape.analysis.costs import add_costs
from dayshape.analysis.days import report_days
from dayshape.analysis.forecasts import outlook
from dayshape.analysis.model import find_model
from dayshape.analysis.table import stored_dates
from dayshape.analysis.weather import sensor_doubts
from dayshape.config.requests import AnalysisRequest, answer_request
from dayshape.errors import UserError
from dayshape.records.jobs import AnalysisResult, ModelSummary
from dayshape.storage.history import read_history


def analyse(request: AnalysisRequest) -> AnalysisResult:
    state_dir, home, zone = request.state_dir, request.home, request.home.timezone
    model, refusals = find_model(state_dir)
    names = [pattern.name for pattern in model.patterns.patterns]
    summary = ModelSummary(
        id=model.id, created_at=model.created_at, pattern_names=names, refusals=refusals
    )
    result = AnalysisResult(model=summary)
    with read_history(state_dir) as history:
        stored = stored_dates(history, zone)
        if stored and stored[0] <= request.last_day:
            first = max(request.first_day, stored[0])
            result.days = report_days(history, home, model, first, request.last_day)
        try:
            result.outlook = outlook(history, home, model, request.now.replace(microsecond=0))
        except UserError as error:
            result.no_outlook_reason = str(error)
        result.problems, result.notes = sensor_doubts(history, request.now_s)
        forecasts = result.outlook.days if result.outlook else []
        result.problems += add_costs(history, request.tariff, zone, result.days, forecasts)
    return result


if __name__ == "__main__":
    answer_request(AnalysisRequest, analyse)
