from . import (
    adapters as adapters,
    datasets as datasets,
    kernels as kernels,
    loops as loops,
    problems as problems,
)
from .checking import check_derivatives as check_derivatives
from .datasets import generate_dataset as generate_dataset, load_dataset as load_dataset
from .evaluation.batch_function import BatchFunction as BatchFunction
from .evaluation.batch_model import BatchModel as BatchModel
from .evaluation.outputs import TooLargeError as TooLargeError
from .kernels.cpu.thread_count import get_num_threads as get_num_threads, set_num_threads as set_num_threads
from .modelling.classification import cross_entropy as cross_entropy, lsoftmax as lsoftmax
from .modelling.expression import Expr as Expr
from .modelling.functions import (
    abs as abs,
    acos as acos,
    acosh as acosh,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atan2 as atan2,
    atanh as atanh,
    ceil as ceil,
    concatenate as concatenate,
    cos as cos,
    cosh as cosh,
    erf as erf,
    exp as exp,
    expm1 as expm1,
    floor as floor,
    fmax as fmax,
    fmin as fmin,
    log as log,
    log1p as log1p,
    log10 as log10,
    logaddexp as logaddexp,
    logsumexp as logsumexp,
    max as max,
    maximum as maximum,
    mean as mean,
    min as min,
    minimum as minimum,
    norm as norm,
    relu as relu,
    segment_sum as segment_sum,
    sigmoid as sigmoid,
    sign as sign,
    sin as sin,
    sinc as sinc,
    sinh as sinh,
    softplus as softplus,
    sqrt as sqrt,
    stack as stack,
    sum as sum,
    tan as tan,
    tanh as tanh,
    where as where,
    xlogy as xlogy,
)
from .modelling.graph_layers import gcn as gcn, gin as gin, spmm as spmm
from .modelling.model import Model as Model
from .modelling.scanning import scan as scan
from .modelling.splines import spline as spline
from .scorecard import Report as Report, score as score
from .solver import (
    Sensitivity as Sensitivity,
    Solution as Solution,
    Start as Start,
    Status as Status,
    covariance as covariance,
    solve as solve,
)
from .training import (
    SGD as SGD,
    Adam as Adam,
    ParameterServer as ParameterServer,
    Training as Training,
    train as train,
)

__version__: str
